"""The exact method: every block of a group meets every other."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, positions_in, run_bounds
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.kernels.topk import lowered
from hybridsim_spark.runtime.blocks import blocks_between, even_blocks
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import Shuffle
from hybridsim_spark.runtime.storage import Part
from hybridsim_spark.scoring.cache import caching_seconds, with_cached_scores
from hybridsim_spark.scoring.costs import SKEW, scoring_tasks
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.rules import Flagged, Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.shortlists import Proposals, Shortlisting
from hybridsim_spark.scoring.stages import Scoring
from hybridsim_spark.search import planner
from hybridsim_spark.search.block_pairs import BlockPair, block_pairs, sides_of
from hybridsim_spark.search.rosters import rosters


@dataclass
class Exact:
    graph: Graph
    runner: Runner
    routes: list[str] = field(default_factory=list)  # all that have run, in order

    def __post_init__(self) -> None:
        scorer = self.graph.scorer
        if self.graph.fill is None and scorer.linear and not all(space.dense for space in scorer.spaces):
            self.graph = replace(self.graph, fill=self.runner.call("measure the means", self.graph.mean_fill))

    def lists(self, rules: Rules, selection: Selection, rows_each: float | None = None) -> Lists:
        """Select among the pairs that the rules allow.

        `rows_each` is about how many pairs a source has under a threshold, if not all.
        """
        graph = self.graph_for(planner.exact_seconds(self.graph, rules, selection))
        route = planner.route(graph, rules, selection)
        depth = planner.depth(route, selection)
        each = depth * (1 + route.two_sided) or (rules.targets if rows_each is None else SKEW * rows_each)
        shortlisting = Shortlisting(route, rules, selection, depth, Proposals(self._blocks(rules, each)))
        return self.within(self._buckets(shortlisting), graph, shortlisting)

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
        retry = Shortlisting(route, rules, selection, planner.depth(route, selection), shortlisting.proposals)
        return self._pass(self._buckets(retry), graph, retry, found)

    def graph_for(self, seconds: float) -> Graph:
        """The graph with its content scores cached, if they are, or if that pays for work that takes so long."""
        copies = 1 if self.runner.folder else self.runner.cores
        cached = "cache" in self.routes or caching_seconds(self.graph, copies) < seconds
        return self._cached if cached else self.graph

    @cached_property
    def _cached(self) -> Graph:
        self.routes.append("cache")
        return with_cached_scores(self.graph, self.runner)

    def _buckets(self, shortlisting: Shortlisting) -> list[BlockPair]:
        route, rules = shortlisting.route, shortlisting.rules
        listed = rosters(self.runner, rules, [(side, None) for side in sides_of(route)])
        return block_pairs(route, rules, shortlisting.depth, self.runner.cores, listed)

    def _pass(self, buckets: list[BlockPair], graph: Graph, shortlisting: Shortlisting, known: Lists | None) -> Lists:
        """Shortlist within the buckets, and score the shortlists."""
        selection, proposals = shortlisting.selection, shortlisting.proposals
        self.routes.append(shortlisting.route.name)
        name = f"{shortlisting.route.name} within pairs of blocks"
        proposed = self._proposed(name, buckets, shortlisting)
        title = f"{selection.table}: {name}, then merge by vertex and score"
        return Scoring(graph, selection, shortlisting.merge, known).run(
            self.runner, title, proposals.blocks, [proposed]
        )

    def _proposed(self, name: str, buckets: list[BlockPair], shortlisting: Shortlisting) -> Shuffle:
        """Where there are triangles for all cores, they go first, and give their vertices floors for the rest.

        A list that starts with no floor takes many entries that it drops again.
        """
        runner, reads = self.runner, [shortlisting.route.graph, shortlisting.rules, shortlisting.floors]
        triangles = [bucket for bucket in buckets if bucket.triangle and bucket.queries.pieces >= 2 * runner.cores]
        stored = {}
        if triangles and shortlisting.depth and not shortlisting.floors:
            first = f"{shortlisting.route.name} within blocks"
            parts = runner.map(first, partial(_store, shortlisting), triangles, reads=reads)
            stored = {bucket.queries: part for bucket, part in zip(triangles, parts, strict=True)}
        items = [(bucket, [stored[piece] for piece in bucket[:2] if piece in stored]) for bucket in buckets]
        propose, schema = partial(_propose_after, shortlisting), shortlisting.proposals.schema
        return runner.shuffle(name, propose, items, schema, reads=reads)

    def _blocks(self, rules: Rules, candidates_each: float) -> list[range]:
        count = scoring_tasks(self.graph, rules.sources, candidates_each, self.runner.cores)
        if count <= self.runner.cores or rules.sources >= rules.size / 2:
            return even_blocks(rules.size, count)
        cut, blocks = partial(_source_cuts, rules, math.ceil(rules.sources / count)), even_blocks(rules.size, 1)
        cuts = self.runner.map("share out the sources", cut, blocks, reads=rules.of_own_block)
        return blocks_between(np.concatenate(cuts), rules.size)


def _source_cuts(rules: Rules, step: int, block: range) -> Ints:
    return rules.members(block, "sources")[::step]


def _propose(shortlisting: Shortlisting, bucket: BlockPair) -> Iterator[pa.RecordBatch]:
    for queries, targets in bucket.runs(shortlisting.rules):
        yield from shortlisting.propose(queries, targets, bucket.triangle)


def _store(shortlisting: Shortlisting, bucket: BlockPair) -> list[Part]:
    return list(map(Part.write, _propose(shortlisting, bucket)))


def _propose_after(shortlisting: Shortlisting, item: tuple[BlockPair, list[list[Part]]]) -> Batches:
    """The item has the stored proposals of its two pieces' triangles, if those went first."""
    bucket, stored = item
    if not stored:
        return _propose(shortlisting, bucket)
    if bucket.triangle:
        return map(Part.read, stored[0])
    src, values = columns_of(map(Part.read, chain(*stored)), src=np.int32, value=np.float64)
    return _propose(replace(shortlisting, floors=_floors(src, values, shortlisting.depth)), bucket)


def _floors(src: Ints, values: Floats, depth: int) -> Callable[[Ints], Floats]:
    """From entries that are grouped by src: the least of each full list."""
    bounds = run_bounds(src)
    full = bounds[:-1][np.diff(bounds) == depth]
    full = full[np.argsort(src[full])]
    least = np.append(lowered(values[full[:, None] + np.arange(depth)].min(axis=1)), -np.inf)
    return lambda numbers: least[positions_in(src[full], numbers)]
