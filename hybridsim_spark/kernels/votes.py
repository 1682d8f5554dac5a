"""The best entries of a sparse product, row by row."""

import numpy as np

from hybridsim_spark.arrays import Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel
from hybridsim_spark.kernels.shortlists import best_of_rows

FREE = -1


@inlined
def _place(table: Ints, mask: int, column: int) -> np.int64:
    """Where a column is, or would go, in an open-addressing table."""
    place = (np.int64(column) * 0x9E3779B1 >> 15) & mask
    while table[place] != FREE and table[place] != column:
        place = (place + 1) & mask
    return place


@kernel
def most_voted(
    left: SparseRows, right: SparseRows, seen: SparseRows, first: int, limits: Ints, size: int
) -> tuple[Ints, int]:
    """Return pair keys for the `limits[r]` greatest entries in each row r of left @ right, and a count of the rest.

    Row r is the vertex `first + r`. It skips itself and its row of `seen`. `size` bounds the columns.
    """
    work = np.zeros(len(limits), np.int64)
    for row in range(len(limits)):
        for group in left.columns[left.bounds[row] : left.bounds[row + 1]]:
            work[row] += right.bounds[group + 1] - right.bounds[group]
    keys, count, dropped = np.empty(np.minimum(work, limits).sum(), np.int64), 0, 0
    table, slots = np.empty(0, np.int32), np.empty(0, np.int32)
    columns, votes = np.empty(0, np.int32), np.empty(0)
    for row in range(len(limits)):
        if not work[row]:
            continue
        room = 16
        while room < 2 * min(size, work[row] + seen.bounds[row + 1] - seen.bounds[row] + 1):
            room *= 2
        if room > len(table):
            table, slots = np.empty(room, np.int32), np.empty(room, np.int32)
            columns, votes = np.empty(room, np.int32), np.empty(room)
        table[:room] = FREE
        for entry in range(seen.bounds[row] - 1, seen.bounds[row + 1]):
            column = seen.columns[entry] if entry >= seen.bounds[row] else first + row
            place = _place(table, room - 1, column)
            table[place], slots[place] = column, 0  # slot 0 gathers the votes that do not count
        found = _tally(left, right, row, table, slots, room - 1, columns, votes)
        marked = best_of_rows(np.array([0, found - 1]), votes[1:found], limits[row])
        for slot in range(1, found):
            if marked[slot - 1]:
                keys[count] = np.int64(first + row) << 32 | columns[slot]
                count += 1
            else:
                dropped += 1
    return keys[:count], dropped


@inlined
def _tally(
    left: SparseRows,
    right: SparseRows,
    row: int,
    table: Ints,
    slots: Ints,
    mask: int,
    columns: Ints,
    votes: Floats,
) -> int:
    found = 1
    for entry in range(left.bounds[row], left.bounds[row + 1]):
        group, weight = left.columns[entry], left.values[entry]
        for member in range(right.bounds[group], right.bounds[group + 1]):
            column = right.columns[member]
            place = _place(table, mask, column)
            if table[place] == FREE:
                table[place], slots[place], columns[found], votes[found] = column, found, column, 0.0
                found += 1
            votes[slots[place]] += weight * right.values[member]
    return found
