"""Applying the model: to each vertex's candidates, or to listed pairs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import expit

from hybridsim_spark.core.arrays import Floats, Ints, distinct, numbers_in, pair_keys, run_bounds, split_keys
from hybridsim_spark.core.arrow import Batches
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
    span: int  # of a block

    def judge(self, block: range, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Take rows of `near`, `far` and `flipped`."""
        for batch in [pa.concat_batches(rows)] if (rows := list(batches)) else []:
            near, far, flipped = (column.to_numpy(zero_copy_only=False) for column in batch.columns)
            keys, places = np.unique(pair_keys(near, far), return_inverse=True)
            src, dst = np.where(flipped, far, near), np.where(flipped, near, far)
            yield pa.record_batch({"key": src // self.span, "src": src, "dst": dst, "odds": self._odds(keys)[places]})

    def store(self, block: range, batches: Batches) -> Stored:
        rows = list(batches)
        keys = np.concatenate([np.empty(0, np.int64), *(pair_keys(*map(np.asarray, row.columns[:2])) for row in rows)])
        odds = np.concatenate([np.empty(0), *(row["odds"] for row in rows)])
        order = np.lexsort((odds, keys))
        bounds = run_bounds(keys[order])
        first, last, repeats = order[bounds[:-1]], order[bounds[1:] - 1], np.diff(bounds) // self.ends
        return _stored(
            _scored(keys[first].repeat(repeats), expit((odds[first] + odds[last]) / 2).repeat(repeats)), block
        )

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


def _scored(keys: Ints, chances: Floats) -> Scored:
    return Scored(*split_keys(keys), chances, *np.zeros((2, len(keys)), np.float32))


def _stored(scored: Scored, block: range) -> Stored:
    return Part.write(scored.as_lists(block)), len(scored.src), len(run_bounds(scored.src)) - 1
