"""Which pairs are candidates, and the numbers that describe a pair to the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybridsim_spark.core.arrays import Flags, Floats, Ints, offsets, owners, pair_keys, renumbered, spans, split_keys
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.walks import values_at
from hybridsim_spark.recommending.walks import FEW_LINKS, MOST_LINKS, REACH, Walks, product
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.pairs import score_pairs

CANDIDATES = 80  # for each vertex
SOURCE_BYTES = 2**19  # for one vertex's walks and features, beside the links of its neighbours
LARGEST = float(np.finfo(np.float32).max)


class Described(NamedTuple):
    features: Floats  # (features, pairs), in float32
    is_candidate: Flags


@dataclass(frozen=True)
class View:
    """The graph, whole or with some edges hidden."""

    graph: Graph
    walks: Walks
    votes: tuple[float, ...] = ()  # each walk's say in which pairs are candidates; at first they are equal

    def batches(self, numbers: Ints) -> Iterator["Sources"]:
        """Cut ascending numbers to fit a task. Nothing that is said of a pair depends on its batch."""
        sizes = SOURCE_BYTES + 4 * MOST_LINKS * np.minimum(self.graph.edges.degrees(numbers), FEW_LINKS)
        batches = spans(sizes, max(self.graph.task_bytes, 64 * SOURCE_BYTES))
        return (Sources(self, numbers[rows]) for rows in batches)


class Sources:
    """Some vertices, with the ends of their walks. Pairs come and go as `pair_keys`."""

    def __init__(self, view: View, numbers: Ints) -> None:
        self.view, self.numbers = view, numbers
        self._ends = ends = view.walks.ends(numbers)
        self._votes = np.array(view.votes or [1.0] * len(ends))
        self._scales = np.array([1 / _greatest(rows) for rows in ends])  # (walks, sources)
        self._candidates = self._voted(CANDIDATES)

    @property
    def candidates(self) -> Ints:
        """The ends with the most votes, where a walk's vote is in full for its best end."""
        return self._keys(self._candidates)

    def reached(self) -> tuple[Ints, Floats]:
        """Every end of any walk, grouped by src, with its votes."""
        rows = self._voted(REACH * len(self._ends))
        return self._keys(rows), rows.values

    def shares(self, keys: Ints) -> Floats:
        """As (walks, pairs): what reaches dst, over what reaches the walk's best end."""
        rows, wanted = self._wanted(keys)
        return np.array([values_at(ends, wanted) for ends in self._ends]) * self._scales[:, rows]

    def describe(self, keys: Ints) -> Described:
        """Take distinct, ascending pairs that start at these vertices."""
        (src, dst), walks = split_keys(keys), self.view.walks
        (rows, wanted), (targets, columns) = self._wanted(keys), renumbered(dst, self.view.graph.size)

        def at_both_ends(values: Floats) -> tuple[Floats, Floats]:
            return values[: len(self.numbers)][rows], values[len(self.numbers) :][columns]

        both = np.concatenate([self.numbers, targets])
        degrees, closest = at_both_ends(walks.column(both, "degree")), at_both_ends(walks.closest(both))
        scored, is_candidate = score_pairs(self.view.graph, src, dst), values_at(self._candidates, wanted) > 0
        combined = Blend.of("combined", 0.5)(scored)
        others = [scored.content, scored.forward, scored.backward, combined, combined - closest[0], *closest, *degrees]
        others += [is_candidate, *(at_both_ends(walks.column(both, "mean_weight")) if walks.weighted else ())]

        features = np.zeros((1 + len(others) + 3 * len(self._ends), len(keys)), np.float32)
        votes, by_walk = features[0], features[1 + len(others) :].reshape(len(self._ends), 3, len(keys))
        for feature, values in zip(features[1:], others, strict=False):
            feature[:] = np.clip(values, -LARGEST, LARGEST, dtype=np.float64)
        discount = (1 / np.sqrt(1 + degrees[1])).astype(np.float32)
        for (amount, share, discounted), ends, scales, vote in zip(
            by_walk, self._ends, self._scales, self._votes.tolist(), strict=True
        ):
            amount[:] = reaching = values_at(ends, wanted)
            share[:] = reaching * scales[rows]
            discounted[:] = share * discount
            votes += vote * share
        return Described(features, is_candidate)

    def _voted(self, keep: int) -> SparseRows:
        """A weighted sum of matrices is a product with their rows stacked."""
        walks, count = self._scales.shape
        bounds, *entries = zip(*self._ends, strict=True)
        stacked = SparseRows.build(offsets(np.diff(bounds).ravel()), *map(np.concatenate, entries))
        rows = np.arange(walks * count).reshape(walks, count).T.ravel()
        weights = (self._scales.T * self._votes).ravel()
        return product(SparseRows.build(walks * np.arange(count + 1), rows, weights), stacked, keep)

    def _wanted(self, keys: Ints) -> tuple[Ints, SparseRows]:
        """Each pair's place among the sources, and the pairs as a matrix."""
        src, dst = split_keys(keys)
        rows = np.searchsorted(self.numbers, src)
        return rows, SparseRows.build(offsets(np.bincount(rows, minlength=len(self.numbers))), dst)

    def _keys(self, rows: SparseRows) -> Ints:
        return pair_keys(self.numbers[owners(rows.bounds)], rows.columns)


def _greatest(rows: SparseRows) -> Floats:
    """Of each row, but far enough from 0 to divide by."""
    return np.maximum(np.maximum.reduceat(np.append(rows.values, 0), rows.bounds[:-1]), 1e-100)
