"""All pairs within many small buckets of sparse rows, and the sketches that such rows are."""

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.jit import kernel
from hybridsim_spark.kernels.lanes import WIDTH, store
from hybridsim_spark.kernels.overlap import LaneTable, clear_rows, load_rows, score_wide
from hybridsim_spark.kernels.topk import Heaps, Roles, push_strip


@kernel
def push_buckets(
    rows: SparseRows, squares: Floats, bounds: Ints, kind: int, loaded: LaneTable, roles: Roles, heaps: Heaps
) -> None:
    """Push the product, or ratio, of each pair of rows between two bounds onto the heaps of both."""
    strip = np.empty((np.diff(bounds).max(), WIDTH), np.float32)
    for bucket in range(len(bounds) - 1):
        stop = bounds[bucket + 1]
        for start in range(bounds[bucket], stop - 1, WIDTH):
            members = np.arange(start, min(start + WIDTH, stop), dtype=np.int32)
            load_rows(rows, squares, members, loaded)
            for row in range(start, stop):
                store(strip, (row - start) * WIDTH, score_wide(rows, row, squares[row], loaded, kind))
            clear_rows(rows, members, loaded)
            push_strip(strip[: stop - start], start, len(members), roles, heaps, start, roles, heaps, True)


@kernel
def heaviest(rows: SparseRows, factors: Floats, most: int) -> tuple[Ints, Ints, Floats]:
    """Keep the `most` entries of each row with the greatest |value| × any factor of their token, if that is above 0.

    Return their bounds, tokens and values, heaviest first.
    """
    count, longest = len(rows.bounds) - 1, np.diff(rows.bounds).max()
    bounds, room = np.zeros(count + 1, np.int64), min(count * most, len(rows.columns))
    tokens, values = np.empty(room, np.int32), np.empty(room, np.float32)
    weights, keys, counts = np.empty(longest, np.float32), np.empty(longest, np.int64), np.empty(256, np.int32)
    bits = weights.view(np.int32)  # which order as the floats do
    for row in range(count):
        start, length = rows.bounds[row], rows.bounds[row + 1] - rows.bounds[row]
        top = 0
        for i in range(length):
            weights[i] = abs(rows.values[start + i]) * (
                factors[np.uint32(rows.columns[start + i])] if factors.size else 1
            )
            top = max(top, bits[i])
        # A histogram of the leading bits finds a floor that leaves little more than `most` to sort.
        floor = 1
        if length > most:
            counts[:] = 0
            for i in range(length):
                counts[min(255, (top - bits[i]) >> 18)] += 1
            step, above = 0, counts[0]
            while above < most:
                step += 1
                above += counts[step]
            floor = max(1, top - ((step + 1) << 18) + 1) if step < 255 else 1
        used = 0
        for i in range(length):
            keys[used] = np.int64(bits[i]) << 32 | (2**31 - 1 - i)
            used += bits[i] >= floor
        kept = min(used, most)
        if used > 4 * most:
            keys[:kept], used = np.sort(keys[:used])[-kept:], kept
        for i in range(used):  # a rank sort, which has no branch to mispredict
            rank = 0
            for j in range(used):
                rank += keys[j] > keys[i]
            if rank < kept:
                entry = start + 2**31 - 1 - (keys[i] & 0xFFFFFFFF)
                tokens[bounds[row] + rank], values[bounds[row] + rank] = rows.columns[entry], rows.values[entry]
        bounds[row + 1] = bounds[row] + kept
    return bounds, tokens[: bounds[-1]], values[: bounds[-1]]
