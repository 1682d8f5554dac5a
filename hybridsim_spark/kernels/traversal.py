"""Traversals of a whole graph from WIDTH starts at once, one in each lane or bit."""

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.jit import kernel
from hybridsim_spark.kernels.lanes import WIDTH, load, lowest_bit, store

HALF = WIDTH // 2  # lanes of float64, which fit the registers


@kernel
def extrapolate(steps: SparseRows, visits: Floats, pace: float, before: Floats) -> None:
    """Move `before` by `pace` towards steps · visits. Both are (vertices, WIDTH)."""
    for start in range(0, visits.size, HALF):
        vertex, lane = divmod(start, WIDTH)
        total = load(before, start, HALF) * (1 - pace)
        for arc in range(steps.bounds[vertex], steps.bounds[vertex + 1]):
            total = total + load(visits, steps.columns[arc] * WIDTH + lane, HALF) * (pace * steps.values[arc])
        store(before, start, total)


@kernel
def hops(links: SparseRows, starts: Ints, unreachable: float) -> Floats:
    """Multi-source breadth-first search (Then et al., 2014). Return (starts, vertices) numbers of edges."""
    size = len(links.bounds) - 1
    found = np.full((size, len(starts)), unreachable)
    seen, arriving = np.zeros(size, np.int64), np.zeros(size, np.int64)
    reached, count, level = np.empty(size + WIDTH, np.int32), len(starts), 0
    for bit, start in enumerate(starts):
        reached[bit] = start
        arriving[start] |= 1 << bit
    while count:
        frontier = reached[:count].copy()
        searches = arriving[frontier]
        seen[frontier] |= searches
        arriving[frontier], count = 0, 0
        for vertex, bits in zip(frontier, searches):  # noqa: B905
            for other in links.columns[links.bounds[vertex] : links.bounds[vertex + 1]]:
                fresh, reached[count] = bits & ~seen[other], other
                count += (fresh != 0) & (arriving[other] == 0)
                arriving[other] |= fresh
            while bits:
                found[vertex, lowest_bit(bits)] = level
                bits &= bits - 1
        level += 1
    return found.T
