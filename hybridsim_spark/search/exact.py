"""The exact method: every block of a group meets every other."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.runtime.blocks import blocks_between, even_blocks
from hybridsim_spark.runtime.spark.tasks import Tasks
from hybridsim_spark.scoring.cache import caching_seconds, with_cached_scores
from hybridsim_spark.scoring.costs import SKEW, scoring_tasks
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.routes import Route
from hybridsim_spark.scoring.rules import Flagged, Rules, Side
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.shortlists import Proposals, Shortlisting
from hybridsim_spark.scoring.stages import Scoring
from hybridsim_spark.search import planner
from hybridsim_spark.search.block_pairs import BlockPair, block_pairs


@dataclass
class Exact:
    graph: Graph
    tasks: Tasks
    routes: list[str] = field(default_factory=list)  # all that have run, in order

    def lists(
        self, rules: Rules, selection: Selection, rows_each: float | None = None, earlier: Lists | None = None
    ) -> Lists:
        """Select among the pairs that the rules allow, and those of any `earlier` lists.

        `rows_each` is about how many pairs a source has under a threshold, if not all.
        """
        graph = self.graph_for(planner.exact_seconds(self.graph, rules, selection))
        found = self._pass(planner.route(graph, rules, selection), graph, rules, selection, rows_each, earlier)
        if not found.unsettled:
            return found
        rules = rules.with_sources(Flagged(found.table, "unsettled"), found.unsettled / rules.sources)
        return self._pass(planner.route(graph, rules, selection, certain=True), graph, rules, selection, None, found)

    def graph_for(self, seconds: float) -> Graph:
        """The graph with its content scores cached, if they are, or if that pays for work that takes so long."""
        copies = 1 if self.tasks.folder else self.tasks.cores
        cached = "cache" in self.routes or caching_seconds(self.graph, copies) < seconds
        return self._cached if cached else self.graph

    @cached_property
    def _cached(self) -> Graph:
        self.routes.append("cache")
        return with_cached_scores(self.graph, self.tasks)

    def _pass(
        self,
        route: Route,
        graph: Graph,
        rules: Rules,
        selection: Selection,
        rows_each: float | None,
        earlier: Lists | None,
    ) -> Lists:
        self.routes.append(route.name)
        depth, cores = planner.depth(route, selection), self.tasks.cores
        each = depth * (1 + route.two_sided) or (rules.targets if rows_each is None else SKEW * rows_each)
        blocks = list(earlier.blocks) if earlier and depth else self._blocks(rules, each)
        shortlisting = Shortlisting(route, rules, selection, depth, Proposals(blocks))
        buckets = block_pairs(route, rules, depth, cores)
        proposed = self.tasks.keyed(
            f"{route.name} within pairs of blocks",
            partial(_propose, shortlisting),
            buckets,
            shortlisting.proposals.schema,
        )
        name = f"{selection.table}: {route.name} within pairs of blocks, then merge by vertex and score"
        return Scoring(graph, selection, shortlisting.merge, earlier).run(self.tasks, name, blocks, proposed)

    def _blocks(self, rules: Rules, candidates_each: float) -> list[range]:
        count = scoring_tasks(self.graph, rules.sources, candidates_each, self.tasks.cores)
        if count <= self.tasks.cores or rules.sources >= rules.size / 2:
            return even_blocks(rules.size, count)
        return blocks_between(self.tasks.call("share out the sources", _source_cuts, rules, count), rules.size)


def _source_cuts(rules: Rules, count: int) -> Ints:
    sources = rules.members(None, "sources")
    return sources[:: max(1, len(sources) // count)]


def _propose(shortlisting: Shortlisting, bucket: BlockPair) -> Iterator[pa.RecordBatch]:
    sides: tuple[Side, Side] = ("either", "either") if shortlisting.route.square else ("sources", "targets")
    queries, targets = (
        np.array_split(shortlisting.rules.members(bucket.group, side), pieces)[piece]
        for side, (piece, pieces) in zip(sides, (bucket.queries, bucket.targets), strict=True)
    )
    return shortlisting.propose(queries, targets, bucket.triangle)
