"""Regularised spectral clustering, on the driver."""

import warnings

import numpy as np
from scipy import linalg, sparse
from scipy.cluster.vq import kmeans2
from scipy.sparse.linalg import eigsh

from hybridsim_spark.arrays import Floats, Ints

RESTARTS = 10
DENSE_BELOW = 300


def spectral_clusters(affinity: sparse.csr_array, clusters: int, seed: int) -> Ints:
    """Cluster by the leading eigenvectors of a symmetric affinity matrix.

    The mean degree is added to each degree. Otherwise small, loosely attached groups take the
    leading eigenvectors, and all the rest falls in one cluster.
    """
    random, size = np.random.default_rng(seed), affinity.shape[0]
    if not affinity.nnz:
        return np.zeros(size, int)
    degrees = affinity.sum(axis=1)
    scale = sparse.diags_array((degrees + degrees.mean()) ** -0.5)
    normalised = scale @ affinity @ scale
    if size < max(DENSE_BELOW, 2 * clusters):
        _, points = linalg.eigh(normalised.toarray(), subset_by_index=(size - clusters, size - 1))
    else:
        _, points = eigsh(normalised, clusters, which="LA", v0=random.standard_normal(size), tol=1e-6)
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    return _k_means(points / np.where(lengths > 1e-12, lengths, np.inf), clusters, random)


def _k_means(points: Floats, clusters: int, random: np.random.Generator) -> Ints:
    clusters = min(clusters, len(np.unique(points.round(9), axis=0)))
    with warnings.catch_warnings(action="ignore"):  # a restart that leaves a cluster empty just loses
        tries = [kmeans2(points, clusters, 30, minit="++", seed=random) for _ in range(RESTARTS)]
    return min(tries, key=lambda found: ((points - found[0][found[1]]) ** 2).sum())[1]
