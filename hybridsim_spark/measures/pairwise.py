"""Scorers of listed pairs, whose neighbourhood means then take no Python loop; and those that convert a score."""

from abc import abstractmethod

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import NOISE, Floats, Ints, frozen, owners, spans
from hybridsim_spark.kernels.averaging import ROUNDING
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures.scorer import Content, Neighborhoods, Scorer
from hybridsim_spark.measures.weighted_sum import TermContents

LISTED_SCORES = 1 << 18  # how many one call of `paired` should make


class Pairwise(Scorer):
    @abstractmethod
    def paired(self, left: Content, left_rows: Ints, right: Content, right_rows: Ints) -> Floats:
        """Score left[left_rows[i]] with right[right_rows[i]], for each i. The rows are in any order."""

    def pair_means(self, queries: Content, query_rows: Ints, targets: Neighborhoods, target_rows: Ints) -> Floats:
        out = np.empty((2, len(query_rows)))
        for pairs in spans(1 + np.diff(targets.shares.indptr)[target_rows], LISTED_SCORES):
            asked, shares = query_rows[pairs], targets.shares[target_rows[pairs]]
            pair = owners(shares.indptr)
            ends = np.append(asked, asked[pair]), np.append(target_rows[pairs], shares.indices)
            scores = self.paired(queries, frozen(ends[0], np.int32), targets.content, frozen(ends[1], np.int32))
            out[:, pairs] = scores[: len(asked)], np.bincount(pair, shares.data * scores[len(asked) :], len(asked))
        return out


class _Converted(Scorer):
    """A distance as a similarity, or a similarity as a distance."""

    def __init__(self, inner: Scorer) -> None:
        self.inner, self.distance = inner, not inner.distance
        self.best, self.fractions = 0.0 if self.distance else 1.0, not self.distance
        self.nanoseconds, self.by_rows = inner.nanoseconds + 5, inner.by_rows
        self.spaces, self.components = inner.spaces, inner.components
        self.reproducible, self.holds_gil = inner.reproducible, inner.holds_gil


class Nearness(_Converted, Pairwise):
    """A distance d as 1 / (1 + d), or as 0 where either row is marked in a column `blank`."""

    float32_error = (2 * ROUNDING, float(np.finfo(np.float32).tiny))  # strips are rounded from float64

    def pack(self, rows: pa.RecordBatch) -> TermContents:
        blank = np.asarray(rows["blank"]) if "blank" in rows.schema.names else np.zeros(len(rows), bool)
        return TermContents([self.inner.pack(rows), ~blank])

    def matrix(self, left: TermContents, right: TermContents) -> Floats:
        scores = 1 / (1 + self.inner.matrix(left.parts[0], right.parts[0]))
        scores[~left.parts[1]] = scores[:, ~right.parts[1]] = 0
        return scores

    def vectors(self, content: TermContents, *, unit: bool = True) -> list[Matrix]:
        return self.inner.vectors(content.parts[0], unit=unit)

    def paired(self, left: TermContents, left_rows: Ints, right: TermContents, right_rows: Ints) -> Floats:
        assert isinstance(self.inner, Pairwise)
        distances = self.inner.paired(left.parts[0], left_rows, right.parts[0], right_rows)
        return (left.parts[1][left_rows] & right.parts[1][right_rows]) / (1 + distances)

    def pair_means(self, queries: TermContents, query_rows: Ints, targets: Neighborhoods, target_rows: Ints) -> Floats:
        way = Pairwise if isinstance(self.inner, Pairwise) else Scorer
        return way.pair_means(self, queries, query_rows, targets, target_rows)


class Remoteness(_Converted):
    """A similarity s as the distance 1 − s."""

    def pack(self, rows: pa.RecordBatch) -> Content:
        return self.inner.pack(rows)

    def matrix(self, left: Content, right: Content) -> Floats:
        return _above_noise(1 - self.inner.matrix(left, right))

    def vectors(self, content: Content, *, unit: bool = True) -> list[Matrix]:
        return self.inner.vectors(content, unit=unit)

    def pair_means(self, queries: Content, query_rows: Ints, targets: Neighborhoods, target_rows: Ints) -> Floats:
        own, mean = self.inner.pair_means(queries, query_rows, targets, target_rows)
        # The shares of a hub's piece add up to less than 1.
        return _above_noise(np.array([1 - own, targets.shares.sum(axis=1)[target_rows] - mean]))


def _above_noise(distances: Floats) -> Floats:
    return np.where(distances < NOISE, 0, distances)
