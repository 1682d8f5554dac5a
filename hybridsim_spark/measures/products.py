"""Scorers built on inner products."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, frozen, scramble
from hybridsim_spark.core.arrow import flatten, lists
from hybridsim_spark.kernels import columnwise, gaps, overlap, products
from hybridsim_spark.kernels.averaging import ROUNDING
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.kernels.tiling import Tiling
from hybridsim_spark.measures.scorer import Content, Neighborhoods, Scorer, Space


def squares_of(rows: Matrix | Bags) -> Floats:
    rows = Bags.of(rows) if sparse.issparse(rows) else rows
    return rows.squares if isinstance(rows, Bags) else np.einsum("ij,ij->i", rows, rows, dtype=np.float64)


def inverse_roots(squares: Floats) -> Floats:
    """What scales each row to length 1; 0 for a row of zeros."""
    return np.divide(1, np.sqrt(squares), out=np.zeros(len(squares)), where=squares > 0)


def scaled(rows: Matrix, scales: Floats) -> Matrix:
    if not sparse.issparse(rows):
        return rows * scales[:, None]
    return sparse.csr_array(
        (rows.data * np.repeat(scales, np.diff(rows.indptr)), rows.indices, rows.indptr), rows.shape
    )


def unit_rows(rows: Matrix) -> Matrix:
    return scaled(rows, inverse_roots(squares_of(rows)))


def as_records(**matrices: np.ndarray) -> pa.RecordBatch:
    """A list column for each matrix."""
    return pa.record_batch(
        {name: lists(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel()) for name, rows in matrices.items()}
    )


def as_columns(rows: Matrix, *, weighted: bool = True) -> pa.RecordBatch:
    """The encoded form of vectors: `weights`, and if they are sparse, `tokens`. A set has no weights."""
    if not sparse.issparse(rows):
        return as_records(weights=rows)
    columns = {"tokens": rows.indices.astype(np.int32, copy=False)} | ({"weights": rows.data} if weighted else {})
    return pa.record_batch({name: lists(rows.indptr, values) for name, values in columns.items()})


def rectangle(column: pa.Array, width: int) -> Floats:
    """Return lists of `width` numbers as a matrix, with zeros for an empty list and NaN for a null number."""
    bounds, values = flatten(column)
    if len(values) == len(column) * width:
        return values.reshape(len(column), width)
    matrix = np.zeros((len(column), width), values.dtype)
    matrix[np.diff(bounds) > 0] = values.reshape(-1, width)
    return matrix


class VectorScorer(Scorer):
    """A scorer of the rows that `as_columns` makes: Bags if they are sparse, and a float64 matrix if dense."""

    def __init__(self, space: Space) -> None:
        self.space, self.spaces = space, (space,)
        self.nanoseconds = 0.8 + space.entries / 40  # for the bare product of two bags

    def pack(self, rows: pa.RecordBatch) -> Content:
        if self.space.dense:
            return frozen(rectangle(rows["weights"], self.space.width), np.float64)
        weights = flatten(rows["weights"])[1] if "weights" in rows.schema.names else None
        return Bags(SparseRows.build(*flatten(rows["tokens"]), weights), self.space.width)

    def vectors(self, content: Content, *, unit: bool = True) -> list[Matrix]:
        if self.space.dense:
            return [unit_rows(content) if unit else content]
        return [scaled(content.matrix(), inverse_roots(content.squares))]


def _set_hashes(sets: Bags) -> Ints:
    sums = np.append(np.uint64(0), np.cumsum(scramble(sets.rows.columns)))
    return np.diff(sums[sets.rows.bounds]).view(np.int64)


class SetRatio(VectorScorer):
    """Jaccard: shared tokens over all tokens of the two."""

    best = 1.0
    fractions = True
    fingerprints = staticmethod(_set_hashes)
    float32_error = (16 * ROUNDING, 0.0)  # the counts are exact

    def matrix(self, left: Bags, right: Bags) -> Floats:
        return overlap.matrix(left, right, overlap.RATIO)

    def strips(self, queries: Bags, targets: Bags, tiling: Tiling, dtype: type) -> Iterator[Floats]:
        return overlap.ratio_strips(queries, targets, tiling, dtype)

    def pair_means(self, queries: Bags, query_rows: Ints, targets: Neighborhoods, target_rows: Ints) -> Floats:
        return overlap.pair_means(queries, query_rows, targets.content, SparseRows.of(targets.shares), target_rows)


class SparseProduct(VectorScorer):
    """x·y of bags no longer than 1."""

    best = 1.0
    linear = True

    def __init__(self, space: Space, *, signed: bool, longest: int) -> None:
        super().__init__(space)
        error, self.fractions = math.expm1(2 * (longest + 8) * ROUNDING), not signed
        self.float32_error = (0.0, error) if signed else (error, 0.0)

    def matrix(self, left: Bags, right: Bags) -> Floats:
        return overlap.matrix(left, right, overlap.PRODUCT)

    def vectors(self, content: Bags, *, unit: bool = True) -> list[Matrix]:
        return [content.matrix()]

    def strips(self, queries: Bags, targets: Bags, tiling: Tiling, dtype: type) -> Iterator[Floats]:
        return products.strips(queries.matrix(), targets.matrix(), tiling, dtype)

    def pair_means(self, queries: Bags, query_rows: Ints, targets: Neighborhoods, target_rows: Ints) -> Floats:
        shares, width = SparseRows.of(targets.shares), max(queries.width, targets.content.width)
        return products.sparse_pair_means(queries.rows, query_rows, targets.content.rows, shares, target_rows, width)


@dataclass(frozen=True)
class ScaledRows:
    """Dense rows in the precision that they came in, each with a factor. Their product in float32 would lose digits."""

    rows: Floats
    scales: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Ints | slice) -> "ScaledRows":
        return ScaledRows(frozen(self.rows[chosen]), frozen(self.scales[chosen]))

    @cached_property
    def matrix(self) -> Floats:
        return self.rows * self.scales[:, None]

    def narrowed(self, dtype: type) -> Floats:
        out: Floats = np.empty(self.rows.shape, dtype)
        products.scale_rows(self.rows, self.scales, out)
        return out


class DenseProduct(VectorScorer):
    """x·y of dense vectors no longer than 1. The encoded rows have a `scale` beside their `weights`."""

    best = 1.0
    linear = True
    strip_width = 8 * WIDTH

    def __init__(self, width: int) -> None:
        super().__init__(Space("directions", width, width))
        self.float32_error = (0.0, (2 * width + 16) * ROUNDING)  # enough for a product of twice the width
        self.nanoseconds = 0.5 + width / 50

    def pack(self, rows: pa.RecordBatch) -> ScaledRows:
        return ScaledRows(frozen(rectangle(rows["weights"], self.space.width)), frozen(rows["scale"].to_numpy()))

    def matrix(self, left: ScaledRows, right: ScaledRows) -> Floats:
        return left.matrix @ right.matrix.T

    def vectors(self, content: ScaledRows, *, unit: bool = True) -> list[Matrix]:
        return [content.narrowed(np.float64)]

    def vector_means(self, halo: Neighborhoods, *, unit: bool = True) -> list[Matrix]:
        return [products.dense_means(halo.content.rows, halo.content.scales, SparseRows.of(halo.shares))]

    def strips(self, queries: ScaledRows, targets: ScaledRows, tiling: Tiling, dtype: type) -> Iterator[Floats]:
        return products.strips(queries.narrowed(dtype), targets.narrowed(dtype), tiling, dtype)

    def pair_means(self, queries: ScaledRows, query_rows: Ints, targets: Neighborhoods, target_rows: Ints) -> Floats:
        halo, shares = targets.content, SparseRows.of(targets.shares)
        return products.dense_pair_means(
            queries.rows, queries.scales, query_rows, halo.rows, halo.scales, shares, target_rows
        )


def gap_nanoseconds(space: Space) -> float:
    return 0.5 + space.entries / 80


class OfProducts(VectorScorer):
    """A score that follows from x·y, x·x and y·y. One matrix product then does nearly all the work."""

    reproducible = False

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.nanoseconds = gap_nanoseconds(space) if space.dense else 3 + space.entries / 20

    @abstractmethod
    def finish(self, dots: Floats, left: Content, right: Content, squares: tuple[Floats, Floats]) -> None:
        """Turn the products of all pairs into their scores, in place. There may be spare columns."""

    def matrix(self, left: Content, right: Content) -> Floats:
        dots = overlap.matrix(left, right, overlap.PRODUCT) if isinstance(left, Bags) else left @ right.T
        self.finish(dots, left, right, (squares_of(left), squares_of(right)))
        return dots

    def strips(self, queries: Content, targets: Content, tiling: Tiling, dtype: type) -> Iterator[Floats]:
        near, far = squares_of(queries), squares_of(targets)
        asked, others = (side.matrix() if isinstance(side, Bags) else side for side in (queries, targets))
        for (chunk, span), dots in zip(tiling.strips(), products.strips(asked, others, tiling, dtype), strict=True):
            self.finish(dots, targets[span], queries[chunk], (far[span], near[chunk]))
            yield dots


class WeightedRatio(OfProducts):
    """Tanimoto: x·y / (x·x + y·y − x·y)."""

    best = 1.0

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.float32_error = (0.0, 8 * ROUNDING) if space.dense else None

    def strips(self, queries: Content, targets: Content, tiling: Tiling, dtype: type) -> Iterator[Floats]:
        if dtype is not np.float32:
            yield from super().strips(queries, targets, tiling, dtype)
            return
        near, far = squares_of(queries), squares_of(targets)
        for (chunk, span), strip in zip(tiling.strips(), gaps.strips(queries, targets, tiling, 2.0), strict=True):
            gaps.as_ratios(strip, far[span], near[chunk])
            yield strip

    def finish(self, dots: Floats, left: Content, right: Content, squares: tuple[Floats, Floats]) -> None:
        columnwise.as_ratios(dots, *squares)

    def pair_means(self, queries: Content, query_rows: Ints, targets: Neighborhoods, target_rows: Ints) -> Floats:
        shares = SparseRows.of(targets.shares)
        if isinstance(queries, Bags):
            return overlap.pair_means(queries, query_rows, targets.content, shares, target_rows)
        return columnwise.pair_means(queries, query_rows, targets.content, shares, target_rows, True)
