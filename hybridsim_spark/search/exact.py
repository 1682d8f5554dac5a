"""The exact method: every block of a group meets every other."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.runtime.blocks import blocks_between, even_blocks
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.scoring.cache import caching_seconds, with_cached_scores
from hybridsim_spark.scoring.costs import SKEW, scoring_tasks
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.rules import Flagged, Rules, Side
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.shortlists import Proposals, Shortlisting
from hybridsim_spark.scoring.stages import Scoring
from hybridsim_spark.search import planner
from hybridsim_spark.search.block_pairs import BlockPair, block_pairs


@dataclass
class Exact:
    graph: Graph
    runner: Runner
    routes: list[str] = field(default_factory=list)  # all that have run, in order

    def lists(self, rules: Rules, selection: Selection, rows_each: float | None = None) -> Lists:
        """Select among the pairs that the rules allow.

        `rows_each` is about how many pairs a source has under a threshold, if not all.
        """
        graph = self.graph_for(planner.exact_seconds(self.graph, rules, selection))
        route = planner.route(graph, rules, selection)
        depth = planner.depth(route, selection)
        each = depth * (1 + route.two_sided) or (rules.targets if rows_each is None else SKEW * rows_each)
        shortlisting = Shortlisting(route, rules, selection, depth, Proposals(self._blocks(rules, each)))
        return self.within(block_pairs(route, rules, depth, self.runner.cores), graph, shortlisting)

    def within(
        self, buckets: list[BlockPair], graph: Graph, shortlisting: Shortlisting, known: Lists | None = None
    ) -> Lists:
        """Select among the buckets' pairs and any `known` ones. An unsettled source then meets all its targets."""
        found = self._pass(buckets, graph, shortlisting, known)
        if not found.unsettled:
            return found
        rules, selection = shortlisting.rules, shortlisting.selection
        rules = rules.with_sources(Flagged(found.table, "unsettled"), found.unsettled / rules.sources)
        route = planner.route(graph, rules, selection, certain=True)
        depth = planner.depth(route, selection)
        retry = Shortlisting(route, rules, selection, depth, shortlisting.proposals)
        return self._pass(block_pairs(route, rules, depth, self.runner.cores), graph, retry, found)

    def graph_for(self, seconds: float) -> Graph:
        """The graph with its content scores cached, if they are, or if that pays for work that takes so long."""
        copies = 1 if self.runner.folder else self.runner.cores
        cached = "cache" in self.routes or caching_seconds(self.graph, copies) < seconds
        return self._cached if cached else self.graph

    @cached_property
    def _cached(self) -> Graph:
        self.routes.append("cache")
        return with_cached_scores(self.graph, self.runner)

    def _pass(self, buckets: list[BlockPair], graph: Graph, shortlisting: Shortlisting, known: Lists | None) -> Lists:
        """Shortlist within the buckets, and score the shortlists."""
        selection, proposals = shortlisting.selection, shortlisting.proposals
        self.routes.append(shortlisting.route.name)
        name = f"{shortlisting.route.name} within pairs of blocks"
        reads = [shortlisting.route.graph, shortlisting.rules, shortlisting.floors]
        proposed = self.runner.shuffle(name, partial(_propose, shortlisting), buckets, proposals.schema, reads=reads)
        title = f"{selection.table}: {name}, then merge by vertex and score"
        return Scoring(graph, selection, shortlisting.merge, known).run(
            self.runner, title, proposals.blocks, [proposed]
        )

    def _blocks(self, rules: Rules, candidates_each: float) -> list[range]:
        count = scoring_tasks(self.graph, rules.sources, candidates_each, self.runner.cores)
        if count <= self.runner.cores or rules.sources >= rules.size / 2:
            return even_blocks(rules.size, count)
        return blocks_between(self.runner.call("share out the sources", _source_cuts, rules, count), rules.size)


def _source_cuts(rules: Rules, count: int) -> Ints:
    sources = rules.members(None, "sources")
    return sources[:: max(1, len(sources) // count)]


def _propose(shortlisting: Shortlisting, bucket: BlockPair) -> Iterator[pa.RecordBatch]:
    sides: tuple[Side, Side] = ("either", "either") if shortlisting.route.square else ("sources", "targets")
    ends = []
    for side, test, (piece, pieces) in zip(sides, bucket.tests, (bucket.queries, bucket.targets), strict=True):
        members = shortlisting.rules.members(bucket.group, side)
        ends.append(np.array_split(members[test(members)] if test else members, pieces)[piece])
    return shortlisting.propose(ends[0], ends[1], bucket.triangle)
