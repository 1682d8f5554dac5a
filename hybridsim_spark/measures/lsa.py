"""Latent semantic analysis."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
from scipy import linalg, sparse
from scipy.sparse.linalg import svds

from hybridsim_spark.core.arrays import Floats, Ints, draws
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import setting
from hybridsim_spark.measures.base import Statistics, Survey
from hybridsim_spark.measures.distances import lp_distance
from hybridsim_spark.measures.features import WeightedMeasure, Weighting
from hybridsim_spark.measures.integers import Expectation
from hybridsim_spark.measures.products import DenseProduct, as_columns, inverse_roots, rectangle, squares_of
from hybridsim_spark.measures.scorer import Scorer, Space
from hybridsim_spark.measures.vectors import scaled_columns
from hybridsim_spark.runtime.storage import Part, StoredTable

if TYPE_CHECKING:
    from hybridsim_spark.graph.corpus import Corpus

SAMPLE_ENTRIES = 3_000_000  # non-zero weights that one task factorises
BASIS_CELLS = 8_000_000  # terms × dimensions that each task carries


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

    def fit(self, survey: Survey, corpus: "Corpus", earlier: Statistics | None) -> Statistics:
        if earlier:
            return earlier  # a term that is new lies outside the kept topics
        weights = super().fit(survey, corpus, None)
        given = Weighting(self, weights), survey, self.dimensions, corpus.settings.seed
        basis, notes = corpus.tasks.call("find the topics", _topics, *given)
        return Statistics(weights.values | notes, weights.tables | {"basis": StoredTable.of([basis])}, notes)

    def encoder(self, statistics: Statistics) -> "_Projection":
        return _Projection(Weighting(self, statistics), unit=not self.is_distance)

    def scorer(self, statistics: Statistics) -> Scorer:
        width = statistics.values["dimensions"]
        if not self.is_distance:
            return DenseProduct(width)
        return lp_distance(2 if self.compare == "euclidean" else 1, Space("points", width, width))


def _topics(weighting: Weighting, survey: Survey, dimensions: int, seed: int) -> tuple[Part, dict[str, int]]:
    """Factorise a sample of the rows. The basis has a row for each kept `term`: its place in the vocabulary."""
    chosen = np.flatnonzero(draws(np.arange(survey.size), seed) < SAMPLE_ENTRIES / survey.entries)
    sample = weighting.matrix(survey.rows.take(chosen))
    holders = np.bincount(sample.indices, minlength=sample.shape[1])
    terms = np.sort(np.argsort(-holders, kind="stable")[: min(np.count_nonzero(holders), BASIS_CELLS // dimensions)])
    if not len(terms):
        raise InputError(f"Every token in {survey.source.title} has the weight 0, so lsa finds no topic. Try idf=none.")
    basis = _main_axes(sample[:, terms], dimensions)
    notes = {"dimensions": basis.shape[1], "terms": len(terms), "sampled_vertices": len(chosen)}
    return Part.write(as_columns(basis).append_column("term", pa.array(terms))), notes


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
    weighting: Weighting
    unit: bool

    @cached_property
    def basis(self) -> tuple[Ints, Floats]:
        statistics = self.weighting.statistics
        rows = statistics.tables["basis"].batch(0)
        return rows["term"].to_numpy(), rectangle(rows["weights"], statistics.values["dimensions"])

    def __call__(self, parsed: pa.RecordBatch) -> pa.RecordBatch:
        rows, (terms, axes) = self.weighting.matrix(parsed), self.basis
        reduced = rows[:, terms] @ axes
        # What is left of a row that lies outside all topics is rounding noise, with no direction.
        reduced[squares_of(reduced) < 1e-18 * squares_of(rows)] = 0
        return scaled_columns(reduced, inverse_roots(squares_of(reduced))) if self.unit else as_columns(reduced)
