"""Scorers of the Lp distances."""

import math
from collections.abc import Iterator

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints, frozen, owners
from hybridsim_spark.kernels import columnwise, gaps, overlap, paired
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.tiling import Tiling
from hybridsim_spark.measures.pairwise import Pairwise
from hybridsim_spark.measures.products import OfProducts, VectorScorer, gap_nanoseconds
from hybridsim_spark.measures.scorer import Content, Neighborhoods, Scorer, Space

WIDE = 16  # columns, from which a matrix product is quicker than differences


def lp_distance(p: float, space: Space) -> Scorer:
    if p == 2 and (space.width >= WIDE or not space.dense):
        return WideEuclidean(space)
    return SparseManhattan(space) if p == 1 and not space.dense else LpDistance(space, p)


class LpDistance(VectorScorer, Pairwise):
    distance = True
    best = 0.0

    def __init__(self, space: Space, p: float = 2) -> None:
        super().__init__(space)
        self.p = float(p)
        self.nanoseconds = 5 + space.entries * (
            {1: 0.2, 2: 0.2, math.inf: 0.2, 3: 1, 4: 1}.get(p, 20) + 5 * (not space.dense)
        )
        if space.dense and p in gaps.POWERS:
            self.float32_error, self.nanoseconds = gaps.ERROR, gap_nanoseconds(space)

    def strips(self, queries: Content, targets: Content, tiling: Tiling, dtype: type) -> Iterator[Floats]:
        if dtype is np.float32:
            return gaps.strips(queries, targets, tiling, self.p)
        return super().strips(queries, targets, tiling, dtype)

    def matrix(self, left: Content, right: Content) -> Floats:
        if isinstance(left, Bags):
            return columnwise.sparse_distances(left.rows, right.rows, self.p)
        return columnwise.dense_distances(left, right, self.p)

    def paired(self, left: Content, left_rows: Ints, right: Content, right_rows: Ints) -> Floats:
        if isinstance(left, Bags):
            return paired.sparse_distances(left.rows, left_rows, right.rows, right_rows, self.p)
        return paired.dense_distances(frozen(left), left_rows, frozen(right), right_rows, self.p)

    def pair_means(self, queries: Content, query_rows: Ints, targets: Neighborhoods, target_rows: Ints) -> Floats:
        if self.p != 2 or not self.space.dense:
            return super().pair_means(queries, query_rows, targets, target_rows)
        shares = SparseRows.of(targets.shares)
        return columnwise.pair_means(queries, query_rows, targets.content, shares, target_rows, False)


class _Expanded(LpDistance):
    """‖x − y‖ᵖ as ‖x‖ᵖ + ‖y‖ᵖ less twice what the two share. Pairs too close for that are taken from differences."""

    reproducible = False

    def finish(self, dots: Floats, left: Content, right: Content, squares: tuple[Floats, Floats]) -> None:
        if columnwise.as_distances(dots, *squares, self.p == 2):
            rows, others = (frozen(places, np.int32) for places in np.nonzero(dots[:, : len(right)] < 0))
            dots[rows, others] = self.paired(left, rows, right, others)


class WideEuclidean(OfProducts, _Expanded):
    finish = _Expanded.finish

    def strips(self, queries: Content, targets: Content, tiling: Tiling, dtype: type) -> Iterator[Floats]:
        return (LpDistance if dtype is np.float32 else OfProducts).strips(self, queries, targets, tiling, dtype)


class SparseManhattan(_Expanded):
    """What two rows share is their histogram intersection."""

    def __init__(self, space: Space) -> None:
        super().__init__(space, 1)
        self.nanoseconds = 5 + space.entries / 4

    def matrix(self, left: Bags, right: Bags) -> Floats:
        (first, first_totals), (second, second_totals) = _by_sign(left), _by_sign(right)
        shared = overlap.matrix(first, second, overlap.INTERSECTION)
        self.finish(shared, left, right, (first_totals, second_totals))
        return shared


def _by_sign(bags: Bags) -> tuple[Bags, Floats]:
    """Give a token's negative weights a token of their own. Return the weights' sizes, and each row's total."""
    bounds, tokens, weights = bags.rows
    sizes = SparseRows.build(bounds, 2 * tokens + (weights < 0), abs(weights))
    return Bags(sizes, 2 * bags.width), np.bincount(owners(bounds), sizes.values, len(bags)).astype(np.float64)
