"""Regularised spectral clustering: k-means on the leading eigenvectors of S A S, with S = (D + mean degree)^-½.

Without the mean degree, small, loosely attached groups take the leading eigenvectors, and all the rest falls in
one cluster. One task finds the eigenvectors by Lanczos's method, or many by block power iteration.
"""

from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh

from hybridsim_spark.core.arrays import Floats, Ints, draws, numbers_in
from hybridsim_spark.measures.products import inverse_roots, scaled, squares_of
from hybridsim_spark.mining.affinity import Affinity
from hybridsim_spark.mining.kmeans import k_means, lloyd, sample_of
from hybridsim_spark.mining.points import Points, point_blocks, stored
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable

DENSE_BELOW = 300
ITERATIONS = 20
SPARE_VECTORS = 24  # a wider block converges sooner
SHIFT = 0.05  # lifts the spectrum, so that its negative end cannot win


def spectral_groups(affinity: Affinity, clusters: int, seed: int) -> Ints:
    """In one task."""
    matrix, size = affinity.rows(range(affinity.size)), affinity.size
    scale = sparse.diags_array(_scales(matrix, matrix.sum() / size))
    normalised = scale @ matrix @ scale
    if size < max(DENSE_BELOW, 2 * clusters):
        _, vectors = linalg.eigh(normalised.toarray(), subset_by_index=(size - clusters, size - 1))
    else:
        start = np.random.default_rng(seed).standard_normal(size)
        _, vectors = eigsh(normalised, clusters, which="LA", v0=start, tol=1e-6)
    return k_means(_directions(vectors), clusters, seed)


def power_groups(affinity: Affinity, clusters: int, seed: int, runner: Runner, task_bytes: int) -> StoredTable:
    """Return each vertex's `group`.

    Spark's PowerIterationClustering embeds the graph on one line, which keeps only a few clusters apart.
    This iterates a block of vectors X. It stores S X, so that no task needs its neighbours' degrees.
    """
    size, width = affinity.size, min(affinity.size, clusters + SPARE_VECTORS)
    blocks = point_blocks(size, width, affinity.entries, task_bytes)
    own = OwnBlock(affinity.table)
    mean = (
        sum(runner.map("add up the affinities", lambda block: affinity.rows(block).sum(), blocks, reads=[own])) / size
    )
    vectors = Points.of(runner.map("draw vectors", partial(_start, affinity, width, seed), blocks, reads=[own]), width)
    turn = np.eye(width)
    for step in range(ITERATIONS):
        multiply = partial(_multiply, affinity, mean, vectors, turn, task_bytes)
        parts, grams = zip(
            *runner.map(f"power iteration {step + 1}", multiply, blocks, reads=[own, vectors]), strict=True
        )
        runner.drop(vectors)
        vectors = Points.of(parts, turn.shape[1])
        # Turning by this makes the block orthonormal, with the directions that grew most first.
        values, axes = linalg.eigh(sum(grams))
        order = np.argsort(-values)[: np.count_nonzero(values > 1e-12 * values.max())]
        turn = axes[:, order] / np.sqrt(values[order])

    turn = turn[:, :clusters]
    embedded = runner.map("embed", partial(_embed, vectors, turn), blocks, reads=[OwnBlock(vectors.table)])
    points = Points.of(embedded, turn.shape[1])
    sample = sample_of(points, clusters, seed, task_bytes)
    groups = runner.call("k-means on a sample", lambda own: k_means(own[sample], clusters, seed), points)
    return lloyd(points, sample, groups, blocks, runner)


def _scales(rows: sparse.csr_array, mean_degree: float) -> Floats:
    return (rows.sum(axis=1) + mean_degree) ** -0.5


def _directions(vectors: Floats) -> Floats:
    """A row of mere rounding noise has none."""
    squares = squares_of(vectors)
    return scaled(vectors, inverse_roots(np.where(squares > 1e-24, squares, 0)))


def _start(affinity: Affinity, width: int, seed: int, block: range) -> Part:
    cells = np.arange(block.start * width, block.stop * width).reshape(len(block), width)
    return stored(scaled(draws(cells, seed) - 0.5, affinity.rows(block).sum(axis=1) > 0))


def _multiply(
    affinity: Affinity, mean: float, vectors: Points, turn: Floats, task_bytes: int, block: range
) -> tuple[Part, Floats]:
    rows = affinity.rows(block)
    scales = _scales(rows, mean)
    own, around = (
        scaled(vectors[numbers_in(block)], 1 / scales),
        scaled(vectors.weighted_sums(rows, task_bytes), scales),
    )
    product = (around + SHIFT * own) @ turn
    return stored(scaled(product, scales)), product.T @ product


def _embed(vectors: Points, turn: Floats, block: range) -> Part:
    return stored(_directions(vectors[numbers_in(block)] @ turn))
