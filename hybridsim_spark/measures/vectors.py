"""Measures of sets, vectors and text."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from hybridsim_spark.arrays import Floats
from hybridsim_spark.errors import InputError
from hybridsim_spark.kernels import columnwise
from hybridsim_spark.kernels.bags import Bags
from hybridsim_spark.measures.base import Corpus, Fitted
from hybridsim_spark.measures.features import TokenMeasure, WeightedMeasure
from hybridsim_spark.measures.products import DenseProduct, DenseTanimoto, Hyperplanes, MinHash, SparseProduct
from hybridsim_spark.measures.scorer import Content, Scorer
from hybridsim_spark.settings import setting

NEARLY_FULL = 0.95


@dataclass(frozen=True)
class Jaccard(TokenMeasure):
    """Shared tokens over all tokens of the two."""

    hashable = True

    def fit(self, corpus: Corpus) -> Fitted:
        features = self.features(corpus, as_sets=True).as_bags()
        filled = corpus.vertices.size - features.survey.found.empty
        if features.width and features.entries > NEARLY_FULL * features.width * filled:
            raise InputError(
                f"The vectors in {corpus.title} have hardly any zeros, so jaccard would find them all alike. "
                "Use cosine, tanimoto or euclidean."
            )
        scorer = SparseProduct(features.entries / filled, ratio=True, narrow=True, hasher=MinHash())
        return features.fitted(scorer, as_sets=True)


@dataclass(frozen=True)
class Tanimoto(WeightedMeasure):
    """Jaccard for weights: x·y / (x·x + y·y − x·y)."""

    def fit(self, corpus: Corpus) -> Fitted:
        features = self.weighted(corpus)
        if features.dense:
            return features.fitted(DenseTanimoto())
        return features.fitted(
            SparseProduct(features.entries / corpus.vertices.size, ratio=True, narrow=False, hasher=None)
        )


@dataclass(frozen=True)
class Cosine(WeightedMeasure):
    """The cosine of the angle between two vectors, with its sign."""

    hashable = True

    def fit(self, corpus: Corpus) -> Fitted:
        features = self.weighted(corpus)
        if features.dense:
            return features.fitted(DenseProduct(features.width), unit=True)
        tokens = features.entries / corpus.vertices.size
        return features.fitted(
            SparseProduct(tokens, ratio=False, narrow=not features.signed, hasher=Hyperplanes(of_tokens=True)),
            unit=True,
        )


@dataclass(frozen=True)
class TfIdf(Cosine):
    """Cosine in which rare tokens weigh more."""

    idf: Literal["none", "log", "bm25"] = setting("log", "how much more a rare token weighs")


class LpDistance(Scorer):
    distance = True
    best = 0.0

    def __init__(self, p: float, entries: float, *, dense: bool) -> None:
        self.p = float(p)
        self.nanoseconds = 5 + entries * ((0.2 if dense else 5) if p in (1, 2, math.inf) else 20)

    def matrix(self, left: Content, right: Content) -> Floats:
        if not isinstance(left, Bags):
            return columnwise.dense_distances(left, right, self.p)
        both = Bags.concatenate([left.compact(), right.compact()])
        return columnwise.sparse_distances(both[: len(left)].rows, both[len(left) :].rows, self.p)


@dataclass(frozen=True)
class _Lp(WeightedMeasure):
    standardize: bool = setting(False, "scale each column to unit variance")

    distance = True
    power: ClassVar[float]

    def fit(self, corpus: Corpus) -> Fitted:
        features = self.weighted(corpus, standardize=self.standardize)
        entries = features.entries / corpus.vertices.size
        return features.fitted(LpDistance(self.power, entries, dense=features.dense))


@dataclass(frozen=True)
class Euclidean(_Lp):
    """The straight-line distance."""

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
