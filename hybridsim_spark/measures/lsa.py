"""Latent semantic analysis."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F
from scipy import linalg, sparse
from scipy.sparse.linalg import svds

from hybridsim_spark.arrays import Floats, Ints
from hybridsim_spark.errors import InputError
from hybridsim_spark.kernels.bags import Bags
from hybridsim_spark.measures.base import Corpus, Fitted
from hybridsim_spark.measures.features import Features, Packer, WeightedMeasure, unit_rows
from hybridsim_spark.measures.products import DenseProduct
from hybridsim_spark.measures.vectors import LpDistance
from hybridsim_spark.settings import setting

SAMPLE_ENTRIES = 3_000_000  # non-zero weights that the driver factorises
BASIS_CELLS = 8_000_000  # terms × dimensions that each task carries


@dataclass(frozen=True)
class Lsa(WeightedMeasure):
    """Tf-idf rows reduced to their main topics, so that related words match."""

    idf: Literal["none", "log", "bm25"] = setting("log", "how much more a rare token weighs")
    dimensions: int = setting(100, "topics to keep", within=(1, 2000))
    compare: Literal["cosine", "euclidean", "manhattan"] = setting("cosine", "how reduced rows are compared")

    @property
    def hashable(self) -> bool:  # type: ignore[override]
        return self.compare == "cosine"

    @property
    def is_distance(self) -> bool:
        return self.compare != "cosine"

    def fit(self, corpus: Corpus) -> Fitted:
        features = self.weighted(corpus).as_bags()
        sample = _sample(features, corpus.settings.seed)
        holders = np.bincount(sample.rows.columns, minlength=len(sample.vocabulary))
        commonest = np.argsort(-holders, kind="stable")[
            : min(np.count_nonzero(holders), BASIS_CELLS // self.dimensions)
        ]
        if not len(commonest):
            raise InputError(f"Every token in {corpus.title} has the weight 0, so lsa finds no topic. Try idf=none.")
        terms = sample.vocabulary[np.sort(commonest)]
        basis = _main_axes(sample.to_matrix(terms), self.dimensions)
        width = basis.shape[1]
        power = {"euclidean": 2, "manhattan": 1}.get(self.compare)
        return Fitted(
            features.frame.select("number", F.lit(16 + 8 * width).alias("bytes"), "tokens", "weights"),
            _Projection(terms, basis, unit=power is None),
            LpDistance(power, width, dense=True) if power else DenseProduct(width),
            total_bytes=corpus.vertices.size * (16 + 8 * width),
            empty=features.survey.found.empty,
            notes={"dimensions": width, "terms": len(terms), "sampled_vertices": len(sample)},
        )


def _sample(features: Features, seed: int) -> Bags:
    share = SAMPLE_ENTRIES / features.entries
    chosen = features.frame.where(F.pmod(F.xxhash64("number", F.lit(seed)), F.lit(2**30)) < share * 2**30)
    rows = sorted(chosen.select("number", "tokens", "weights").collect())
    columns = {
        "tokens": pa.array([row.tokens for row in rows], pa.list_(pa.int64())),
        "weights": pa.array([row.weights for row in rows], pa.list_(pa.float64())),
    }
    return Packer(0)(pa.RecordBatch.from_pydict(columns))


def _main_axes(rows: sparse.csr_array, dimensions: int) -> Floats:
    """The leading right singular vectors as (terms, at most `dimensions`), without those of value 0."""
    if dimensions < min(rows.shape) - 1:
        start = np.random.default_rng(0).standard_normal(min(rows.shape))
        _, values, axes = svds(rows, dimensions, v0=start)
    else:
        _, values, axes = linalg.svd(rows.toarray(), full_matrices=False)
    order = np.argsort(-values)[:dimensions]
    return np.ascontiguousarray(axes[order[values[order] > 1e-7 * values.max()]].T)


@dataclass(frozen=True)
class _Projection:
    terms: Ints
    basis: Floats
    unit: bool

    def __call__(self, batch: pa.RecordBatch) -> Floats:
        bags = Packer(0)(batch)
        reduced = bags.to_matrix(self.terms) @ self.basis
        # What is left of a row that lies outside all topics is rounding noise, with no direction.
        reduced[(reduced**2).sum(axis=1) < 1e-18 * bags.squares] = 0
        return unit_rows(reduced) if self.unit else reduced
