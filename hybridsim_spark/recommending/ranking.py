"""Applying the model: to each vertex's candidates, or to listed pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import expit

from hybridsim_spark.core.arrays import Floats, Ints, distinct, numbers_in, pair_keys, run_bounds, split_keys
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.grouping import Arcs, keyed_by
from hybridsim_spark.kernels.topk import best_of_rows
from hybridsim_spark.recommending.features import CANDIDATES, Sources, View
from hybridsim_spark.recommending.model import Model
from hybridsim_spark.runtime.storage import Part
from hybridsim_spark.scoring.lists import Lists, Scored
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


def by_chance(k: int | None, threshold: float | None = None) -> Selection:
    """The model's lists are stored and selected as a content table, whose score is the chance of a link."""
    return Selection("content", 1.0, False, k, threshold)


@dataclass(frozen=True)
class Ranking:
    view: View
    model: Model
    rules: Rules
    selection: Selection
    more: Lists | None = None  # allowed pairs of like content, where the usual candidates may not fill a list

    def store(self, block: range) -> Stored:
        return _stored(self.lists(block), block)

    def lists(self, block: range) -> Scored:
        numbers, found = numbers_in(block), [_scored(np.empty(0, np.int64), np.empty(0))]
        for sources in self.view.batches(numbers[self.rules.roles(numbers, with_links=False).is_source]):
            keys = self._candidates(sources)
            found.append(self.selection.apply(_scored(keys, expit(self.model.log_odds(sources.describe(keys))))))
        return _scored(np.concatenate([rows.keys for rows in found]), np.concatenate([rows.content for rows in found]))

    def _candidates(self, sources: Sources) -> Ints:
        if not self.more:
            return np.sort(sources.candidates)
        keys, votes = sources.reached()
        allowed = self.rules.allow(*split_keys(keys))
        keys, count = keys[allowed], max(CANDIDATES, 2 * (self.selection.k or 0))
        best = best_of_rows(run_bounds(keys >> 32), votes[allowed], min(count, self.rules.size))
        return distinct(np.concatenate([keys[best], self.more.of(sources.numbers).keys]))


@dataclass(frozen=True)
class Listed:
    """A pair is judged in the block of each of its `ends`, and then stored in that of its src."""

    view: View
    model: Model
    ends: int  # 2 in an undirected graph, so that the score is the same both ways
    blocks: Sequence[range]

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
        (src, dst), graph = split_keys(keys), self.view.graph
        odds = np.where(src == dst, -np.inf, np.inf)
        unknown = np.flatnonzero(Rules.everyone(graph.size, graph.edges).allow(src, dst))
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


def _scored(keys: Ints, chances: Floats) -> Scored:
    return Scored(*split_keys(keys), chances, *np.zeros((2, len(keys)), np.float32))


def _stored(scored: Scored, block: range) -> Stored:
    return Part.write(scored.as_lists(block)), len(scored.src), len(run_bounds(scored.src)) - 1
