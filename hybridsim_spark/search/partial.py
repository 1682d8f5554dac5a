"""The exact method for the pairs that have an end among a few *open* vertices. The other pairs are known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from hybridsim_spark.core.arrays import Flags, Floats, Ints
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.routes import Route
from hybridsim_spark.scoring.rules import Rules, Test
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.shortlists import Proposals, Shortlisting
from hybridsim_spark.search import planner
from hybridsim_spark.search.block_pairs import block_pairs, sides_of
from hybridsim_spark.search.exact import Exact
from hybridsim_spark.search.rosters import rosters


class _Vertices(NamedTuple):
    test: Test
    share: float  # that pass it


class _Rectangle(NamedTuple):
    """The pairs whose queries are all open or all not, and whose targets likewise."""

    route: Route  # by which it is cut and costed: square only if its queries are its targets
    sizes: Rules  # for the planner, whose sources are these queries, and whose targets these targets
    tests: tuple[Test, Test]  # of a query, and of a target


@dataclass(frozen=True)
class Partial:
    rules: Rules
    selection: Selection
    is_open: Test
    share: float  # of the vertices that are open

    def seconds(self, graph: Graph) -> float:
        """Roughly, the core time."""
        return min(map(self._seconds, planner.routes(graph, self.selection)))

    def lists(self, exact: Exact, known: Lists, floors: Callable[[Ints], Floats]) -> Lists:
        """Select among these pairs and the `known` ones. No vertex wants a pair that is under its floor."""
        graph = exact.graph_for(self.seconds(exact.graph))
        route = min(planner.routes(graph, self.selection), key=self._seconds)
        depth = planner.depth(route, self.selection)
        rectangles, buckets = list(self._rectangles(route)), []
        sides = [side for rectangle in rectangles for side in zip(sides_of(route), rectangle.tests, strict=True)]
        listed = rosters(exact.runner, self.rules, sides)
        for place, (shape, sizes, _) in enumerate(rectangles):
            buckets += block_pairs(shape, sizes, depth, exact.runner.cores, listed[2 * place : 2 * place + 2])
        shortlisting = Shortlisting(route, self.rules, self.selection, depth, Proposals(known.blocks), floors)
        return exact.within(buckets, graph, shortlisting, known)

    def _rectangles(self, route: Route) -> Iterator[_Rectangle]:
        opened, closed = _Vertices(self.is_open, self.share), _Vertices(self._is_closed, 1 - self.share)
        # A symmetric value serves both its ends, so such a route meets each pair from one side only.
        mixed = [(opened, closed)] if route.mirrored else [(opened, closed), (closed, opened)]
        for queries, targets in [*mixed, (opened, opened)]:
            if not (queries.share and targets.share):
                continue
            groups = []
            for group in self.rules.groups:
                rows, columns = planner.side_sizes(route, group)
                rows, columns = rows * queries.share, columns * targets.share
                groups.append(group._replace(sources=rows, targets=columns, either=rows))
            shape = route if queries is targets else replace(route, square=False)
            yield _Rectangle(shape, replace(self.rules, groups=tuple(groups)), (queries.test, targets.test))

    def _is_closed(self, numbers: Ints) -> Flags:
        return ~self.is_open(numbers)

    def _seconds(self, route: Route) -> float:
        depth = planner.depth(route, self.selection)
        comparing = sum(
            planner.group_seconds(rectangle.route, group, depth)
            for rectangle in self._rectangles(route)
            for group in rectangle.sizes.groups
        )
        return comparing + min(1, 2 * self.share) * planner.scoring_seconds(route, self.rules, depth)
