"""All pairs within many small buckets, and the sketches that sparse rows are compared by."""

from typing import Any

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.byte_tile import ROWS
from hybridsim_spark.kernels.jit import inlined, kernel
from hybridsim_spark.kernels.lanes import WIDTH, like, load, store
from hybridsim_spark.kernels.leaders import Leaders, empty_lists, keep, offer
from hybridsim_spark.kernels.overlap import LaneTable, clear_rows, load_rows
from hybridsim_spark.kernels.quantized import Quantized, load_panels, multiply_tile
from hybridsim_spark.kernels.topk import Roles


@kernel
def compare_sparse(
    rows: SparseRows, sizes: Floats, bounds: Ints, loaded: LaneTable, roles: Roles, leaders: Leaders
) -> None:
    """Keep each row's best among those between the same two bounds.

    Sets are compared by their ratio. Rows with values, as `as_codes` makes them, are compared by their product.
    """
    strip = np.empty((WIDTH, WIDTH), np.float32)
    for bucket in range(len(bounds) - 1):
        start, stop = bounds[bucket], bounds[bucket + 1]
        lists = empty_lists(leaders, stop - start, 0.0)
        for first in range(start, stop, WIDTH):
            members = np.arange(first, min(first + WIDTH, stop), dtype=np.int32)
            load_rows(rows, sizes, members, loaded)
            for top in range(start, stop, WIDTH):
                for row in range(top, min(top + WIDTH, stop)):
                    store(strip, (row - top) * WIDTH, _proxies(rows, row, sizes[row], loaded))
                offer(lists, strip, min(WIDTH, stop - top), roles, start, first, top)
            clear_rows(rows, members, loaded)
            keep(leaders, lists, roles, start, first, first + len(members), 0.0)


@inlined
def _proxies(rows: SparseRows, row: int, size: float, loaded: LaneTable) -> Any:
    table, lines, sizes = loaded
    dots = like(load(table, 0, WIDTH), rows.values)
    for entry in range(np.uint64(rows.bounds[row]), np.uint64(rows.bounds[row + 1])):
        line = like(load(table, lines[np.uint32(rows.columns[entry])] * WIDTH, WIDTH), rows.values)
        dots = dots + (line * rows.values[entry] if rows.values.size else line)
    found, others = like(dots, sizes), load(sizes, 0, WIDTH)
    return found * others * size if rows.values.size else found / (others + size - found)


@kernel
def as_codes(rows: SparseRows) -> tuple[SparseRows, Floats]:
    """Round rows of up to 64 values to a length of about 127, so that their products fit 16 bits. Return the scales."""
    codes, scales = np.empty(len(rows.values), np.int16), np.empty(len(rows.bounds) - 1)
    for row in range(len(scales)):
        values, out = rows.values[rows.bounds[row] : rows.bounds[row + 1]], codes[rows.bounds[row] :]
        square = 1e-70
        for value in values:
            square += np.float64(value) ** 2
        scales[row] = np.float32(np.sqrt(square) / 127)
        for i in range(len(values)):
            out[i] = np.rint(values[i] / np.float32(scales[row]))
    return SparseRows(rows.bounds, rows.columns, codes), scales


@kernel
def compare_dense(
    rows: Quantized, panels: Ints, roles: Roles, start: int, stop: int, shift: float, leaders: Leaders
) -> None:
    """Keep the best of each member of one bucket. `rows` has only these, and their products less `shift`."""
    words, strip = rows.codes.view(np.int32), np.empty((WIDTH, WIDTH), np.float32)
    lists = empty_lists(leaders, stop - start, shift)
    for first in range(0, stop - start, WIDTH):
        last = min(first + WIDTH, stop - start)
        load_panels(rows, first, last, panels)
        for top in range(0, stop - start, WIDTH):
            height = min(WIDTH, stop - start - top)
            for row in range(0, height, ROWS):
                multiply_tile(rows, first, panels[0], rows, words, top + row, strip, row * WIDTH)
            offer(lists, strip, height, roles, start, start + first, start + top)
        keep(leaders, lists, roles, start, start + first, start + last, shift)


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
