"""Measures of sets, vectors and text."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
from scipy import sparse

from hybridsim_spark.core.arrays import Floats
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import setting
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures.base import Encoder, Statistics, Survey
from hybridsim_spark.measures.distances import lp_distance
from hybridsim_spark.measures.features import TokenMeasure, WeightedMeasure, Weighting
from hybridsim_spark.measures.products import (
    DenseProduct,
    SetRatio,
    SparseProduct,
    WeightedRatio,
    as_columns,
    inverse_roots,
    scaled,
    squares_of,
)
from hybridsim_spark.measures.scorer import Scorer

NEARLY_FULL = 0.95


@dataclass(frozen=True)
class Jaccard(TokenMeasure):
    """Shared tokens over all tokens of the two."""

    hashable = True
    takes_dense = takes_weights = False

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        if survey.width and survey.entries > NEARLY_FULL * survey.width * (survey.size - survey.empty):
            raise InputError(
                f"The vectors in {survey.source.title} have hardly any zeros, so jaccard would find them all alike. "
                "Use cosine, tanimoto or euclidean."
            )
        return super().fit(survey, corpus, earlier)

    def scorer(self, statistics: Statistics) -> Scorer:
        return SetRatio(self.space(statistics))


@dataclass(frozen=True)
class Tanimoto(WeightedMeasure):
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


@dataclass(frozen=True)
class _Lp(WeightedMeasure):
    standardize: bool = setting(False, "scale each column to unit variance")

    distance = True
    p = 2.0

    def scorer(self, statistics: Statistics) -> Scorer:
        return lp_distance(self.p, self.space(statistics))


@dataclass(frozen=True)
class Euclidean(_Lp):
    """The straight-line distance."""

    hashable = True


@dataclass(frozen=True)
class Manhattan(_Lp):
    """The sum of the differences."""

    p = 1.0


@dataclass(frozen=True)
class Chebyshev(_Lp):
    """The largest difference."""

    p = np.inf


@dataclass(frozen=True)
class Minkowski(_Lp):
    """The p-th root of the sum of the differences to the power p."""

    p: float = setting(2.0, "the power", within=(0.1, math.inf))
