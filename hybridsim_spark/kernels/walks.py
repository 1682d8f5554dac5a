"""Sparse products that keep only each row's greatest values. Their memory does not grow with the graph."""

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel

FREE = -1


@inlined
def _slot(keys: Ints, mask: int, key: int) -> int:
    """Find a key's slot in a hash table with linear probing, or the free one that it would take."""
    slot = (key * 0x9E3779B1 >> 20) & mask
    while keys[slot] != key and keys[slot] != FREE:
        slot = (slot + 1) & mask
    return slot


@inlined
def _capacity(entries: int) -> int:
    capacity = 64
    while capacity < 4 * entries:
        capacity *= 2
    return capacity


@kernel
def top_products(left: SparseRows, right: SparseRows, excluded: SparseRows, keep: int) -> tuple[Ints, Ints, Floats]:
    """Multiply row by row (Gustavson, 1978), and keep the `keep` greatest positive values outside `excluded`.

    Return them as CSR arrays. A row's entries come in the order in which they were met, which also settles ties.
    """
    count = len(left.bounds) - 1
    work = np.zeros(count, np.int64)
    most = room = 0
    for row in range(count):
        for middle in left.columns[left.bounds[row] : left.bounds[row + 1]]:
            work[row] += right.bounds[middle + 1] - right.bounds[middle]
        most, room = max(most, work[row]), room + min(keep, work[row])
    keys, places = np.full(_capacity(most), FREE, np.int32), np.empty(_capacity(most), np.int32)
    slots, sums, scratch = np.empty(most, np.int64), np.empty(most), np.empty(most)
    bounds, columns, values = np.zeros(count + 1, np.int64), np.empty(room + 1, np.int32), np.empty(room + 1)

    for row in range(count):
        mask, met, used = _capacity(work[row]) - 1, 0, bounds[row]
        for entry in range(left.bounds[row], left.bounds[row + 1]):
            middle, factor = left.columns[entry], left.values[entry]
            for other in range(right.bounds[middle], right.bounds[middle + 1]):
                slot = _slot(keys, mask, right.columns[other])
                if keys[slot] == FREE:
                    keys[slot], places[slot], slots[met], sums[met] = right.columns[other], met, slot, 0.0
                    met += 1
                sums[places[slot]] += factor * right.values[other] if right.values.size else factor
        for column in excluded.columns[excluded.bounds[row] : excluded.bounds[row + 1]]:
            slot = _slot(keys, mask, column)
            if keys[slot] != FREE:
                sums[places[slot]] = 0.0
        least, ties = _kth_greatest(sums, met, keep, scratch) if met > keep else (0.0, 0)
        for place in range(met):
            tied = (sums[place] == least) & (ties > 0) & (least > 0)
            columns[used], values[used], keys[slots[place]] = keys[slots[place]], sums[place], FREE
            used, ties = used + (tied | (sums[place] > least)), ties - tied
        bounds[row + 1] = used
    return bounds, columns[: bounds[-1]], values[: bounds[-1]]


@inlined
def _kth_greatest(values: Floats, count: int, k: int, scratch: Floats) -> tuple[float, int]:
    """Quickselect without branches. Also return how many copies of that value are among the k greatest."""
    for place in range(count):
        scratch[place] = values[place]
    while True:
        pivot, above, equal, kept = scratch[count // 2], 0, 0, 0
        for place in range(count):
            above += scratch[place] > pivot
            equal += scratch[place] == pivot
        if above < k <= above + equal:
            return pivot, k - above
        sign, k = (1.0, k) if above >= k else (-1.0, k - above - equal)
        for place in range(count):
            scratch[kept] = value = scratch[place]
            kept += sign * value > sign * pivot
        count = kept


@kernel
def values_at(matrix: SparseRows, wanted: SparseRows) -> Floats:
    """Read a matrix at the distinct entries of `wanted`. The rows of neither need be sorted."""
    count, most = len(wanted.bounds) - 1, 0
    for row in range(count):
        most = max(most, wanted.bounds[row + 1] - wanted.bounds[row])
    keys, places = np.empty(_capacity(2 * most), np.int32), np.empty(_capacity(2 * most), np.int64)
    found = np.zeros(len(wanted.columns))
    for row in range(count):
        mask = _capacity(2 * (wanted.bounds[row + 1] - wanted.bounds[row])) - 1
        keys[: mask + 1] = FREE
        for entry in range(wanted.bounds[row], wanted.bounds[row + 1]):
            slot = _slot(keys, mask, wanted.columns[entry])
            keys[slot], places[slot] = wanted.columns[entry], entry
        for entry in range(matrix.bounds[row], matrix.bounds[row + 1]):
            slot = _slot(keys, mask, matrix.columns[entry])
            if keys[slot] != FREE:
                found[places[slot]] = matrix.values[entry]
    return found


def product(left: SparseRows, right: SparseRows, keep: int, excluded: SparseRows | None = None) -> SparseRows:
    """The `keep` greatest values of each row of left · right."""
    excluded = excluded or SparseRows.build(np.zeros_like(left.bounds), np.empty(0, np.int32))
    return SparseRows.build(*top_products(left, right, excluded, keep))


def one_each(columns: Ints) -> SparseRows:
    return SparseRows.build(np.arange(len(columns) + 1), columns, np.ones(len(columns)))
