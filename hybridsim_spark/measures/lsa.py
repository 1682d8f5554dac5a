"""Latent semantic analysis."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from typing import Literal

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from hybridsim_spark.core.arrays import Floats, Ints, draws
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import setting
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures.base import Encoder, Statistics, Survey
from hybridsim_spark.measures.distances import lp_distance
from hybridsim_spark.measures.features import WeightedMeasure, Weighting
from hybridsim_spark.measures.integers import Expectation
from hybridsim_spark.measures.products import DenseProduct, as_columns, inverse_roots, rectangle, squares_of
from hybridsim_spark.measures.scorer import Scorer, Space
from hybridsim_spark.measures.vectors import scaled_columns
from hybridsim_spark.runtime.storage import Part, StoredTable

SAMPLE_ENTRIES = 3_000_000  # non-zero weights that one task factorises
BASIS_CELLS = 8_000_000  # terms × dimensions that each task carries

# Of rows and a rank: at least so many of the leading singular values, in any order, and their right vectors as rows.
Svd = Callable[[Matrix, int], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Basis:
    """The main topics of some rows."""

    table: StoredTable  # a row for each kept `term`: its place in the vocabulary, and its `weights` in the topics
    width: int

    @classmethod
    def fit(cls, sample: Matrix, dimensions: int, cells: int, svd: Svd, flattening: float = 0.0) -> "Basis":
        """Factorise the sample's commonest terms, for a basis of at most so many `cells`.

        Topics of the singular value 0 are left out, but one always stays. Each is divided by the power `flattening` of
        its value.
        """
        holders = (sample != 0).sum(axis=0)
        count = max(1, min(int(np.count_nonzero(holders)), cells // dimensions))
        terms = np.sort(np.argsort(-holders, kind="stable")[:count])
        values, axes = svd(sample[:, terms], min(dimensions, sample.shape[0], count))
        values = values / values.max() if values.any() else np.ones(1)
        kept = np.argsort(-values)[: min(dimensions, np.count_nonzero(values > 1e-7))]
        columns = as_columns(axes[kept].T / values[kept] ** flattening).append_column("term", pa.array(terms))
        return cls(StoredTable.of([Part.write(columns)]), len(kept))

    def project(self, rows: Matrix, noise: float) -> Floats:
        """Return (rows, width). A row that keeps under `noise` of its length lies outside all topics, and becomes 0."""
        terms, axes = self._arrays
        reduced = rows[:, terms] @ axes
        reduced[squares_of(reduced) < noise**2 * squares_of(rows)] = 0
        return reduced

    @cached_property
    def _arrays(self) -> tuple[Ints, Floats]:
        rows = self.table.batch(0)
        return rows["term"].to_numpy(), rectangle(rows["weights"], self.width)


@dataclass(frozen=True)
class Lsa(WeightedMeasure):
    """Tf-idf rows reduced to their main topics, so that related words match."""

    idf: Literal["none", "log", "bm25"] = setting("log", "how much more a rare token weighs")
    dimensions: int = setting(100, "topics to keep", within=(1, 2000))
    compare: Literal["cosine", "euclidean", "manhattan"] = setting("cosine", "how reduced rows are compared")

    takes_dense = False

    @property
    def hashable(self) -> bool:  # type: ignore[override]
        return self.compare != "manhattan"

    @property
    def is_distance(self) -> bool:
        return self.compare != "cosine"

    @property
    def expects(self) -> Expectation:
        return "tokens"

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        if earlier:
            return earlier  # a term that is new lies outside the kept topics
        weights = super().fit(survey, corpus, None)
        given = Weighting(self, weights), survey, self.dimensions, corpus.settings.seed
        import_module("scipy.sparse.linalg")  # before the stage, so that the runner limits and restores its BLAS too
        basis, notes = corpus.runner.call("find the topics", _topics, *given)
        return Statistics(weights.values | notes, weights.tables | {"basis": basis.table}, notes)

    def encoder(self, statistics: Statistics) -> Encoder:
        basis = Basis(statistics.tables["basis"], statistics.values["dimensions"])
        return partial(_projected, Weighting(self, statistics), basis, not self.is_distance)

    def scorer(self, statistics: Statistics) -> Scorer:
        width = statistics.values["dimensions"]
        if not self.is_distance:
            return DenseProduct(width)
        return lp_distance(2 if self.compare == "euclidean" else 1, Space("points", width, width))


def _topics(weighting: Weighting, survey: Survey, dimensions: int, seed: int) -> tuple[Basis, dict[str, int]]:
    chosen = np.flatnonzero(draws(np.arange(survey.size), seed) < SAMPLE_ENTRIES / survey.entries)
    sample = weighting.matrix(survey.rows.take(chosen))
    if not sample.nnz:
        raise InputError(f"Every token in {survey.source.title} has the weight 0, so lsa finds no topic. Try idf=none.")
    basis = Basis.fit(sample, dimensions, BASIS_CELLS, _exact_svd)
    return basis, {"dimensions": basis.width, "terms": len(basis.table), "sampled_vertices": len(chosen)}


def _exact_svd(rows: Matrix, rank: int) -> tuple[Floats, Floats]:
    # Imported here, as every run loads this module and few need them.
    from scipy.linalg import svd
    from scipy.sparse.linalg import svds

    with threadpool_limits(1):  # after the imports, which load a BLAS of their own
        if rank >= min(rows.shape) - 1:
            return svd(rows.toarray(), full_matrices=False)[1:]
        return svds(rows, rank, v0=np.random.default_rng(0).standard_normal(min(rows.shape)))[1:]


def _projected(weighting: Weighting, basis: Basis, unit: bool, parsed: pa.RecordBatch) -> pa.RecordBatch:
    reduced = basis.project(weighting.matrix(parsed), noise=1e-9)
    return scaled_columns(reduced, inverse_roots(squares_of(reduced))) if unit else as_columns(reduced)
