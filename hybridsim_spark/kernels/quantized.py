"""Dense rows in 8 bits, whose products cost a quarter of those in float32: scalar quantisation, with a scale a row.

If x̂ is a rounded row and r = x − x̂, then by Cauchy–Schwarz |x·y − x̂·ŷ| ≤ ‖r(x)‖ ‖y‖ + ‖x̂‖ ‖r(y)‖.
"""

from typing import NamedTuple

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.byte_tile import ROWS, tile
from hybridsim_spark.kernels.jit import inlined, kernel, reassociating
from hybridsim_spark.kernels.lanes import WIDTH, aligned_zeros, like, load, store

LEVELS = 90  # each side of 0. A panel's are shifted to be positive, and 2 × 180 × 90 still fits 16 bits.
WIDEST = 2**31 // (2 * LEVELS**2)  # beyond it, a product could overflow


class Quantized(NamedTuple):
    """Two rows have the product codes·codes′ × scale × scale′ + bias + bias′. Rows of zeros follow the real ones."""

    codes: Ints  # int8, (rows, width rounded up to a multiple of 4)
    sums: Ints  # of each row's codes
    scales: Floats
    biases: Floats
    lengths: Floats  # at least ‖x‖ and ‖x̂‖
    errors: Floats  # at least ‖r‖

    @classmethod
    def of(cls, rows: Floats, origin: Floats | None = None, *, gaps: bool = False) -> "Quantized":
        """Round float32 rows, as seen from an origin among them, which both sides of a product must share.

        Their product stands for x·y or, with `gaps`, for −½ ‖x − y‖².
        """
        count, width = len(rows) + WIDTH, rows.shape[1]
        codes = aligned_zeros(count, width + -width % 4, np.int8)
        found = cls(codes, np.zeros(count, np.int32), *np.zeros((4, count), np.float32))
        _round(rows, np.zeros(width, np.float32) if origin is None else origin, gaps, found)
        return found

    def panels(self, count: int) -> Ints:
        """Make room for so many queries."""
        words = self.codes.shape[1] // 4
        return aligned_zeros(-(-count // WIDTH) * words, WIDTH, np.int32).reshape(-1, words, WIDTH)


def origin_of(rows: Floats) -> Floats:
    """About their mean. Seen from there, rows that all point one way still use all the levels."""
    return rows[:: 1 + len(rows) // 256].mean(axis=0)


@reassociating
def _round(rows: Floats, origin: Floats, gaps: bool, out: Quantized) -> None:
    moved = np.empty(len(origin), np.float32)
    bits = moved.view(np.int32)
    for row in range(len(rows)):
        largest, square, shared = np.int32(0), 0.0, 0.0
        for i in range(len(moved)):
            moved[i] = rows[row, i] - origin[i]
            square += np.float64(moved[i]) * moved[i]
            shared += (moved[i] + 0.5 * origin[i]) * origin[i]
        for i in range(len(moved)):
            largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))  # these order as the sizes do, and in SIMD
        scale = np.float32(np.maximum(np.int32(largest).view(np.float32) / LEVELS, 1e-36))
        inverse, total, lost = np.float32(1) / scale, np.int32(0), np.float32(0)
        for i in range(len(moved)):
            code = np.rint(moved[i] * inverse)
            out.codes[row, i], total = np.int32(code), np.int32(total + np.int32(code))
            lost += (moved[i] * inverse - code) * (moved[i] * inverse - code)
        # Raised by more than float32 loses here and in the product.
        error = 1.01 * scale * np.sqrt(lost) + 1e-6 * np.sqrt(square)
        out.sums[row], out.scales[row], out.biases[row] = total, scale, -square / 2 if gaps else shared
        out.lengths[row], out.errors[row] = np.sqrt(square) + error, error


@kernel
def load_panels(queries: Quantized, first: int, last: int, panels: Ints) -> None:
    codes, shifted = queries.codes, np.empty(queries.codes.shape[1], np.uint8)
    words = shifted.view(np.int32)
    for query in range(last - first):
        for i in range(len(shifted)):
            shifted[i] = codes[first + query, i] + LEVELS
        for i in range(len(words)):
            panels[query // WIDTH, i, query % WIDTH] = words[i]


@inlined
def multiply_tile(
    queries: Quantized, first: int, panel: Ints, targets: Quantized, words: Ints, row: int, out: Floats, at: int
) -> None:
    """Write the products of ROWS targets with a panel of the queries from `first` on, from a flat offset of `out`.

    `words` is the targets' codes, viewed as int32.
    """
    scales, biases = load(queries.scales, first, WIDTH), load(queries.biases, first, WIDTH)
    totals = tile(words, row, panel)
    for i in range(ROWS):
        dots = like(totals[i] - LEVELS * targets.sums[row + i], out)
        store(out, at + i * out.shape[1], dots * scales * targets.scales[row + i] + biases + targets.biases[row + i])
