"""The exact method for the pairs that have an end among a few *open* vertices. The other pairs are known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.routes import Route
from hybridsim_spark.scoring.rules import Flagged, Rules, Side, Test
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.shortlists import Proposals, Shortlisting
from hybridsim_spark.scoring.stages import Scoring
from hybridsim_spark.search import planner
from hybridsim_spark.search.block_pairs import BlockPair, block_pairs
from hybridsim_spark.search.exact import Exact


class _Rectangle(NamedTuple):
    """The pairs whose queries are all open or all not, and whose targets likewise."""

    open: tuple[bool, bool]
    route: Route
    sizes: Rules  # for the planner, whose sources are these queries, and whose targets these targets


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
        tasks, graph = exact.tasks, exact.graph_for(self.seconds(exact.graph))
        route = min(planner.routes(graph, self.selection), key=self._seconds)
        exact.routes.append(route.name)
        depth = planner.depth(route, self.selection)
        shortlisting = Shortlisting(route, self.rules, self.selection, depth, Proposals(known.blocks), floors)
        buckets = [
            (rectangle, bucket)
            for rectangle in self._rectangles(route)
            for bucket in block_pairs(replace(route, square=False), rectangle.sizes, depth, tasks.cores)
        ]
        name = f"{route.name} with the open vertices"
        proposed = tasks.keyed(name, partial(self._propose, shortlisting), buckets, shortlisting.proposals.schema)
        scoring = Scoring(graph, self.selection, shortlisting.merge, known)
        found = scoring.run(tasks, f"{name}, then merge by vertex and score", known.blocks, proposed)
        if not found.unsettled:
            return found
        rules = self.rules.with_sources(Flagged(found.table, "unsettled"), found.unsettled / self.rules.sources)
        return exact.lists(rules, self.selection, earlier=found)

    def _rectangles(self, route: Route) -> Iterator[_Rectangle]:
        # A symmetric value serves both its ends, so such a route meets each pair from one side only.
        mirrored = route.square and not route.two_sided
        for open in [(True, False), (False, True), (True, True)][:: 1 + mirrored]:
            queries, targets = (self.share if side else 1 - self.share for side in open)
            groups = tuple(
                group._replace(
                    sources=queries * (group.either if route.square else group.sources),
                    targets=targets * (group.either if route.square else group.targets),
                )
                for group in self.rules.groups
            )
            if queries and targets:
                own = replace(route, square=False) if mirrored and all(open) else route
                yield _Rectangle(open, own, replace(self.rules, groups=groups))

    def _seconds(self, route: Route) -> float:
        depth = planner.depth(route, self.selection)
        comparing = sum(
            planner.group_seconds(replace(route, square=False), group, depth)
            for rectangle in self._rectangles(route)
            for group in rectangle.sizes.groups
        )
        return comparing + min(1, 2 * self.share) * planner.scoring_seconds(route, self.rules, depth)

    def _propose(self, shortlisting: Shortlisting, item: tuple[_Rectangle, BlockPair]) -> Iterator[pa.RecordBatch]:
        rectangle, bucket = item
        sides: tuple[Side, Side] = ("either", "either") if shortlisting.route.square else ("sources", "targets")
        ends = []
        for side, open, (piece, pieces) in zip(sides, rectangle.open, (bucket.queries, bucket.targets), strict=True):
            members = self.rules.members(bucket.group, side)
            ends.append(np.array_split(members[self.is_open(members) == open], pieces)[piece])
        return replace(shortlisting, route=rectangle.route).propose(ends[0], ends[1], triangle=False)
