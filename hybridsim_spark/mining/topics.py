"""Any content of vectors or tokens as a few dense dimensions, by latent semantic analysis."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures.features import IDF
from hybridsim_spark.measures.lsa import Basis
from hybridsim_spark.measures.products import scaled, squares_of, unit_rows
from hybridsim_spark.measures.scorer import Space
from hybridsim_spark.mining.points import Points, stored
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import Part
from hybridsim_spark.scoring.neighborhoods import Graph

SAMPLE, LEAST_SAMPLE = 50_000, 200  # rows that one task factorises
BASIS_CELLS = 4_000_000  # terms × dimensions
# Each topic is divided by this power of its singular value, so that the first few do not decide alone.
FLATTENING = 1 / 3


def topics_of(graph: Graph, width: int, seed: int, blocks: list[range], runner: Runner) -> Points:
    """Rows of length 1, or 0 for a content that lies outside all topics."""
    vectors = _Vectors(graph)
    basis = runner.call("find the topics", _basis, vectors, width, seed)
    parts = runner.map("project on the topics", partial(_project, vectors, basis), blocks, reads=[graph.content, basis])
    return Points.of(parts, basis.width)


@dataclass(frozen=True)
class _Vectors:
    graph: Graph

    def __call__(self, numbers: Ints) -> Matrix:
        """All fields side by side."""
        found = self.graph.scorer.vectors(self.graph.content[numbers])
        parts = [rows if idf is None else _reweighted(rows, idf) for rows, idf in zip(found, self._idf, strict=True)]
        if not any(map(sparse.issparse, parts)):
            return np.hstack(parts)
        return sparse.hstack([sparse.csr_array(part) for part in parts], "csr")

    @cached_property
    def _idf(self) -> list[Floats | None]:
        """A set has no weights of its own, and its commonest tokens would be its main topics."""

        def idf(space: Space) -> Floats | None:
            if space.kind != "sets" or space.vocabulary is None:
                return None
            return IDF["log"](self.graph.size, space.vocabulary.column("holders"))

        return [idf(space) for space in self.graph.scorer.spaces]


def _reweighted(rows: sparse.csr_array, factors: Floats) -> sparse.csr_array:
    """Each row keeps its length."""
    weighted = sparse.csr_array((rows.data * factors[rows.indices], rows.indices, rows.indptr), rows.shape)
    return scaled(unit_rows(weighted), np.sqrt(squares_of(rows)))


def _basis(vectors: _Vectors, width: int, seed: int) -> Basis:
    size = vectors.graph.size
    count = min(size, max(LEAST_SAMPLE, min(SAMPLE, vectors.graph.capacity(0.1, 8 * width))))
    rows = vectors(np.sort(np.random.default_rng(seed).choice(size, count, replace=False)).astype(np.int32))
    return Basis.fit(rows, width, BASIS_CELLS, partial(_rough_svd, seed), FLATTENING)


def _rough_svd(seed: int, rows: Matrix, rank: int) -> tuple[Floats, Floats]:
    """Up to twice as fast as the lsa measure's exact one, and close enough for clusters."""
    return randomized_svd(rows, rank, n_iter=5, random_state=seed)[1:]


def _project(vectors: _Vectors, basis: Basis, block: range) -> Part:
    numbers, step = numbers_in(block), vectors.graph.capacity(0.1)
    rows = [basis.project(vectors(numbers[start : start + step]), noise=1e-6) for start in range(0, len(block), step)]
    return stored(unit_rows(np.vstack(rows)).astype(np.float32))
