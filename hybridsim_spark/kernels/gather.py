"""Copying rows of varying length."""

import numpy as np

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.kernels.jit import kernel
from hybridsim_spark.kernels.lanes import prefetch

AHEAD = 8  # how many rows ahead reads are announced


@kernel
def copy_rows(bounds: Ints, values: np.ndarray, rows: Ints, out_bounds: Ints, out: np.ndarray, places: Ints) -> None:
    """Copy each of `rows` to the row of `out` that `places` names."""
    for i in range(len(rows)):
        coming = bounds[rows[min(i + AHEAD, len(rows) - 1)]]
        for line in range(3):
            prefetch(values, coming + line * (64 // values.itemsize))
        start, to = np.uint64(bounds[rows[i]]), np.uint64(out_bounds[places[i]])
        for step in range(np.uint64(bounds[rows[i] + 1]) - start):
            out[to + step] = values[start + step]
