"""Measures of sets, vectors and text."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pyarrow as pa
from scipy import sparse

from hybridsim_spark.arrays import Floats, Ints, frozen
from hybridsim_spark.errors import InputError
from hybridsim_spark.kernels import columnwise, paired
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures.base import Statistics, Survey
from hybridsim_spark.measures.features import TokenMeasure, WeightedMeasure, Weighting
from hybridsim_spark.measures.pairwise import Pairwise
from hybridsim_spark.measures.products import (
    DenseProduct,
    OfProducts,
    SetRatio,
    SparseProduct,
    VectorScorer,
    WeightedRatio,
    as_columns,
    inverse_roots,
    product_nanoseconds,
    scaled,
    squares_of,
)
from hybridsim_spark.measures.scorer import Content, Neighborhoods, Scorer, Space
from hybridsim_spark.settings import setting

if TYPE_CHECKING:
    from hybridsim_spark.graph.corpus import Corpus

NEARLY_FULL = 0.95
WIDE = 16  # columns, from which a matrix product is quicker than differences

Encoder = Callable[[pa.RecordBatch], pa.RecordBatch]


@dataclass(frozen=True)
class Jaccard(TokenMeasure):
    """Shared tokens over all tokens of the two."""

    hashable = True
    takes_dense = takes_weights = False

    def fit(self, survey: Survey, corpus: "Corpus", earlier: Statistics | None) -> Statistics:
        if survey.width and survey.entries > NEARLY_FULL * survey.width * (survey.size - survey.empty):
            raise InputError(
                f"The vectors in {survey.source.title} have hardly any zeros, so jaccard would find them all alike. "
                "Use cosine, tanimoto or euclidean."
            )
        return super().fit(survey, corpus, earlier)

    def encoder(self, statistics: Statistics) -> Encoder:
        return Weighting(self, statistics)

    def scorer(self, statistics: Statistics) -> Scorer:
        return SetRatio(self.space(statistics))


@dataclass(frozen=True)
class _OfLengths(WeightedMeasure):
    """A measure to which the length of a vector matters."""

    def encoder(self, statistics: Statistics) -> Encoder | None:
        return Weighting(self, statistics) if statistics.tables else None


@dataclass(frozen=True)
class Tanimoto(_OfLengths):
    """Jaccard for weights: x·y / (x·x + y·y − x·y)."""

    hashable = True

    def scorer(self, statistics: Statistics) -> Scorer:
        return WeightedRatio(self.space(statistics))


@dataclass(frozen=True)
class Cosine(WeightedMeasure):
    """The cosine of the angle between two vectors, with its sign."""

    hashable = True

    def encoder(self, statistics: Statistics) -> Encoder:
        return partial(_at_unit_length, Weighting(self, statistics))

    def scorer(self, statistics: Statistics) -> Scorer:
        values = statistics.values
        if self.dense:
            return DenseProduct(values["width"])
        return SparseProduct(self.space(statistics), signed=values["signed"], longest=values["longest"])


def _at_unit_length(weighting: Weighting, parsed: pa.RecordBatch) -> pa.RecordBatch:
    rows = weighting.matrix(parsed)
    return scaled_columns(rows, inverse_roots(squares_of(rows)))


def scaled_columns(rows: Matrix, scales: Floats) -> pa.RecordBatch:
    """Encode rows for SparseProduct or DenseProduct."""
    if sparse.issparse(rows):
        return as_columns(scaled(rows, scales))
    return as_columns(rows).append_column("scale", pa.array(scales))


@dataclass(frozen=True)
class TfIdf(Cosine):
    """Cosine in which rare tokens weigh more."""

    idf: Literal["none", "log", "bm25"] = setting("log", "how much more a rare token weighs")


class LpDistance(VectorScorer, Pairwise):
    distance = True
    best = 0.0

    def __init__(self, p: float, space: Space) -> None:
        super().__init__(space)
        self.p = float(p)
        self.nanoseconds = 5 + space.entries * ((0.2 if space.dense else 5) if p in (1, 2, math.inf) else 20)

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


class WideEuclidean(OfProducts, LpDistance):
    """‖x − y‖² = x·x + y·y − 2 x·y. The few pairs that are too close for that are taken from their differences."""

    def __init__(self, space: Space) -> None:
        super().__init__(2, space)
        self.nanoseconds = product_nanoseconds(space)

    def finish(self, dots: Floats, left: Content, right: Content, squares: tuple[Floats, Floats]) -> None:
        if columnwise.as_distances(dots, *squares):
            rows, others = (frozen(places, np.int32) for places in np.nonzero(dots[:, : len(right)] < 0))
            dots[rows, others] = self.paired(left, rows, right, others)


def lp_distance(p: float, space: Space) -> LpDistance:
    return WideEuclidean(space) if p == 2 and not (space.dense and space.width < WIDE) else LpDistance(p, space)


@dataclass(frozen=True)
class _Lp(_OfLengths):
    standardize: bool = setting(False, "scale each column to unit variance")

    distance = True
    power: ClassVar[float]

    @property
    def standardizes(self) -> bool:
        return self.standardize

    def scorer(self, statistics: Statistics) -> Scorer:
        return lp_distance(self.power, self.space(statistics))


@dataclass(frozen=True)
class Euclidean(_Lp):
    """The straight-line distance."""

    hashable = True
    power = 2.0


@dataclass(frozen=True)
class Manhattan(_Lp):
    """The sum of the differences."""

    power = 1.0


@dataclass(frozen=True)
class Chebyshev(_Lp):
    """The largest difference."""

    power = np.inf


@dataclass(frozen=True)
class Minkowski(_Lp):
    """The p-th root of the sum of the differences to the power p."""

    p: float = setting(2.0, "the power", within=(0.1, math.inf))

    @property
    def power(self) -> float:  # type: ignore[override]
        return self.p
