"""Applying the model: to each vertex's candidates, or to listed pairs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
from scipy.special import expit

from hybridsim_spark.core.arrays import Flags, Floats, Ints, distinct, numbers_in, pair_keys, run_bounds, split_keys
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.grouping import Arcs, arc_schema, keyed_by, shuffled_both_ways
from hybridsim_spark.kernels.topk import Roles
from hybridsim_spark.recommending.features import CANDIDATES, Sources, View, best_keys
from hybridsim_spark.recommending.model import ByVotes, Model
from hybridsim_spark.runtime.blocks import blocks_between, even_blocks
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.costs import scoring_tasks
from hybridsim_spark.scoring.lists import Lists, Scored
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.output import Layout
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection

Stored = tuple[Part, int, int]  # a block's lists, their rows, and the sources that have any


class ScoreOnly(Layout):
    """A table with one `score`, of which more is likelier."""

    @property
    def scores(self) -> tuple[str, ...]:
        return ("score",)

    @property
    def holds_distances(self) -> bool:
        return False

    def _score(self, name: str, scored: Scored) -> Floats:
        values = super()._score(self.selection.table, scored)
        return 1 / (1 + values) if self.selection.distance else values


def keys_in(lists: Lists, numbers: Ints) -> Ints:
    return lists.of(numbers).keys


def by_chance(k: int | None, threshold: float | None = None) -> Selection:
    """The model's lists are stored and selected as a content table, whose score is the chance of a link."""
    return Selection("content", 1.0, False, k, threshold)


class PairRules(Protocol):
    def roles(self, numbers: Ints, *, with_links: bool = True) -> Roles: ...

    def allow(self, src: Ints, dst: Ints) -> Flags: ...


@dataclass(frozen=True)
class Ranking:
    view: View
    model: Model | ByVotes
    rules: PairRules
    selection: Selection
    more: Callable[[Ints], Ints] | None = None  # some sources' further pairs, if the candidates may not fill a list

    def stored(self, graph: Graph, sources: float, runner: Runner) -> Lists:
        """The lists of about so many sources. The graph tells what a pair costs."""
        tasks = scoring_tasks(graph, sources, max(CANDIDATES, 3 * (self.selection.k or 0)), runner.cores)
        blocks = _blocks(self.view, tasks)
        return as_lists(runner.map("rank the candidates", self._store, blocks, reads=[self]), blocks)

    def lists(self, numbers: Ints) -> Scored:
        found = [_scored(np.empty(0, np.int64), np.empty(0))]
        for sources in self.view.batches(numbers):
            keys = self._candidates(sources)
            found.append(self.selection.apply(_scored(keys, expit(self.model.log_odds(sources.describe(keys))))))
        return _scored(np.concatenate([rows.keys for rows in found]), np.concatenate([rows.content for rows in found]))

    def _store(self, block: range) -> Stored:
        numbers = numbers_in(block)
        numbers = numbers[numbers >= self.view.sources.start]
        return _stored(self.lists(numbers[self.rules.roles(numbers, with_links=False).is_source]), block)

    def _candidates(self, sources: Sources) -> Ints:
        if not self.more:
            return sources.candidates
        (keys, votes), count = sources.reached(), max(CANDIDATES, 2 * (self.selection.k or 0))
        allowed, others = self.rules.allow(*split_keys(keys)), np.append(sources.candidates, self.more(sources.numbers))
        others = others[self.rules.allow(*split_keys(others))]
        return distinct(np.append(best_keys(keys[allowed], votes[allowed], count), others))


@dataclass(frozen=True)
class Listed:
    """A pair is judged in the block of each of its `ends`, and then stored in that of its src."""

    view: View
    model: Model | ByVotes
    ends: int  # 2 in an undirected graph, so that the score is the same both ways
    blocks: Sequence[range]

    @classmethod
    def stored(
        cls, pairs: StoredTable, view: View, model: Model | ByVotes, ends: int, graph: Graph, runner: Runner
    ) -> Lists:
        size = len(view.sources)
        blocks = _blocks(view, scoring_tasks(graph, size, CANDIDATES + ends * len(pairs) / size, runner.cores))
        listed, arcs = cls(view, model, ends, blocks), shuffled_both_ways(runner, pairs, blocks)
        name = "judge the listed pairs"
        judged = runner.shuffle(name, listed.judge, blocks, arc_schema("odds"), reads=[view], rows=[arcs])
        return as_lists(runner.map(f"{name}, then join their ends", listed.store, blocks, rows=[judged]), blocks)

    def judge(self, block: range, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Take the pairs `both_ways`."""
        near, far, outward = columns_of(batches, src=np.int32, dst=np.int32, outward=np.bool_)
        if self.ends == 1:
            near, far, outward = near[outward], far[outward], outward[outward]
        keys, places = np.unique(pair_keys(near, far), return_inverse=True)
        pairs = {"src": np.where(outward, near, far), "dst": np.where(outward, far, near), "outward": outward}
        yield keyed_by(self.blocks, "src", pa.record_batch(pairs | {"odds": self._odds(keys)[places]}))

    def store(self, block: range, batches: Batches) -> Stored:
        arcs = Arcs(batches, "odds")
        least, most = (arcs.merged(extreme, arcs.columns["odds"]) for extreme in (np.minimum, np.maximum))
        keys, chances, repeats = pair_keys(arcs.src, arcs.dst), expit((least + most) / 2), arcs.repeats // self.ends
        return _stored(_scored(keys.repeat(repeats), chances.repeat(repeats)), block)

    def _odds(self, keys: Ints) -> Floats:
        """A pair that is linked already is certain, and a vertex is never linked to itself."""
        (src, dst), edges = split_keys(keys), self.view.edges
        odds = np.where(src == dst, -np.inf, np.inf)
        unknown = np.flatnonzero(Rules.everyone(len(edges.table), edges).allow(src, dst))
        starts = src[unknown]
        for sources in self.view.batches(distinct(starts)):
            own = unknown[slice(*np.searchsorted(starts, [sources.numbers[0], sources.numbers[-1] + 1]))]
            odds[own] = self.model.log_odds(sources.describe(keys[own]))
        return odds


def with_certainties(lists: Lists, layout: ScoreOnly, edges: Edges, block: range) -> Stored:
    """Listed pairs that no model has judged. As in `Listed`, a linked pair scores 1, and a vertex with itself 0."""
    scored = lists.of(block)
    unknown = Rules.everyone(len(edges.table), edges).allow(scored.src, scored.dst)
    scores = np.where(unknown, layout.score_columns(scored)["score"], scored.src != scored.dst)
    return _stored(_scored(scored.keys, scores), block)


def as_lists(stored: Sequence[Stored], blocks: Sequence[range]) -> Lists:
    parts, rows, sources = zip(*stored, strict=True)
    return Lists(StoredTable.of(parts), tuple(blocks), sum(rows), sum(sources))


def _blocks(view: View, tasks: int) -> list[range]:
    """Of all vertices, with the sources shared out evenly."""
    cuts = (view.sources[block.start] for block in even_blocks(len(view.sources), tasks))
    return blocks_between(cuts, view.sources.stop)


def _scored(keys: Ints, chances: Floats) -> Scored:
    return Scored(*split_keys(keys), chances, *np.zeros((2, len(keys)), np.float32))


def _stored(scored: Scored, block: range) -> Stored:
    return Part.write(scored.as_lists(block)), len(scored.src), len(run_bounds(scored.src)) - 1
