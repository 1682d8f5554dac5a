"""Global alignment in floating point, for scores that 32-bit integers cannot hold."""

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.jit import kernel


@kernel
def global_score(first: Ints, second: Ints, table: Floats, gap_open: float, gap_extend: float) -> float:
    """Gotoh's algorithm (1982), a row at a time. The letters are rows of `table`."""
    best, down = -gap_open - gap_extend * np.arange(-1, len(second)), np.full(len(second) + 1, -np.inf)
    best[0] = 0
    for i in range(len(first)):
        diagonal, across = best[0], -np.inf
        best[0] = -gap_open - gap_extend * i
        for j in range(1, len(best)):
            across = max(best[j - 1] - gap_open, across - gap_extend)
            down[j] = max(best[j] - gap_open, down[j] - gap_extend)
            diagonal, best[j] = best[j], max(diagonal + table[first[i], second[j - 1]], across, down[j])
    return best[-1]
