"""Leiden communities, by the graspologic-native library."""

import numpy as np
from graspologic_native import leiden_csr

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.mining.affinity import Affinity

ITERATIONS = 3


def leiden_groups(affinity: Affinity, resolution: float, seed: int) -> Ints:
    """Maximise modularity, in one task. A vertex with no affinity to any other is a community of its own."""
    matrix = affinity.rows(range(affinity.size)).copy()
    matrix.eliminate_zeros()
    if not matrix.nnz:
        return np.arange(affinity.size)
    entries = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data / matrix.data.mean()
    _, found = leiden_csr(*entries, affinity.size, resolution=resolution, iterations=ITERATIONS, seed=seed)
    return np.array([found[vertex] for vertex in range(affinity.size)])
