"""The great values of U Uᵀ − D Dᵀ for a small D, or none, at little more than the cost of U Uᵀ in 8 bits.

A pair passes two filters, each a true upper bound: the first product in 8 bits, with ‖d‖ ‖d′‖ for the second; and both
products in 8 bits. Only a pair that could then still reach a cutoff is scored in float32.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.byte_tile import ROWS
from hybridsim_spark.kernels.jit import kernel, reassociating
from hybridsim_spark.kernels.lanes import WIDTH, aligned_zeros, at_least, load, lowest_bit, prefetch, store
from hybridsim_spark.kernels.quantized import Quantized, load_panels, multiply_tile, origin_of
from hybridsim_spark.kernels.tiling import STRIP_ROWS, Strip, Tiling

MOST_LISTED = 1 / 4  # of a strip's cells; for more, whole products in float32 are quicker
SLACK = 4e-6  # more than float32 loses of a bound, among rows no longer than 1
AHEAD = 4  # how many cells ahead reads are announced
CELL = np.dtype([("query", np.int32), ("target", np.int32), ("value", np.float32)])


class Side(NamedTuple):
    """The queries or the targets."""

    large: Floats  # U, in float32
    small: Floats  # D, which may have no columns
    large_bytes: Quantized
    small_bytes: Quantized
    cutoffs: Floats  # which may rise as the pairs are read

    @classmethod
    def of(cls, large: Floats, small: Floats, cutoffs: Floats, other: "Side | None" = None) -> "Side":
        """The second side of a product must know the `other`."""
        origin = origin_of(other.large if other else large)
        return cls(large, small, Quantized.of(large, origin), Quantized.of(small), cutoffs)


def reaching(queries: Side, targets: Side, tiling: Tiling) -> Iterator[Strip | np.ndarray]:
    """Yield, strip by strip, the CELLs that may reach the cutoff of either end; or the whole strip, if many do."""
    whole, panels = aligned_zeros(STRIP_ROWS, tiling.width, np.float32), queries.large_bytes.panels(tiling.width)
    cells = np.empty(whole.size + 1, CELL)
    for chunk, spans in tiling.chunks():
        load_panels(queries.large_bytes, chunk.start, chunk.stop, panels)
        for span in spans:
            used = _hopeful(queries, chunk.start, chunk.stop, panels, targets, span.start, span.stop, cells)
            if used >= 0:
                _score(queries.large, queries.small, targets.large, targets.small, cells[:used])
                yield cells[:used]
                continue
            strip = whole[: span.stop - span.start]
            real = np.matmul(targets.large[span], queries.large[chunk].T, out=strip[:, : chunk.stop - chunk.start])
            real -= targets.small[span] @ queries.small[chunk].T
            yield Strip(chunk, span, strip)


@kernel
def _hopeful(
    queries: Side, first: int, last: int, panels: Ints, targets: Side, top: int, bottom: int, cells: np.ndarray
) -> int:
    """List the cells that pass both filters. Return how many, or −1 if too many pass the first."""
    near, far, used = queries.large_bytes, targets.large_bytes, 0
    words, dots = far.codes.view(np.int32), np.empty((ROWS, WIDTH), np.float32)
    for at in range(first, last, WIDTH):
        panel, start = panels[(at - first) // WIDTH], used
        for row in range(top, bottom, ROWS):
            multiply_tile(near, at, panel, far, words, row, dots, 0)
            for target in range(row, min(row + ROWS, bottom)):
                large = load(dots, (target - row) * WIDTH, WIDTH) + SLACK
                large = large + load(near.errors, at, WIDTH) * far.lengths[target]
                large = large + load(near.lengths, at, WIDTH) * far.errors[target]
                both = large + load(queries.small_bytes.lengths, at, WIDTH) * targets.small_bytes.lengths[target]
                pending = at_least(both, load(queries.cutoffs, at, WIDTH)) | at_least(both, targets.cutoffs[target])
                if pending:
                    store(dots, (target - row) * WIDTH, large)
                while pending:
                    lane, cell = lowest_bit(pending), cells[used]
                    cell.query, cell.target, cell.value = at + lane, target, dots[target - row, lane]
                    used += at + lane < last
                    pending &= pending - 1
        if used - start > MOST_LISTED * WIDTH * (bottom - top):
            return -1
        used = start + _still_hopeful(queries, targets, cells[start:used])
    return used


@kernel
def _still_hopeful(queries: Side, targets: Side, cells: np.ndarray) -> int:
    """Move the cells that pass the second filter to the front. Return how many."""
    near, far, used = queries.small_bytes, targets.small_bytes, 0
    width = near.codes.shape[1]
    for place in range(len(cells)):
        for i in range(0, width, 64):
            prefetch(far.codes, cells[min(place + AHEAD, len(cells) - 1)].target * width + i)
        query, target, dot = cells[place].query, cells[place].target, np.int32(0)
        for i in range(width):
            dot = np.int32(dot + np.int32(near.codes[query, i]) * np.int32(far.codes[target, i]))
        error = near.errors[query] * far.lengths[target] + near.lengths[query] * far.errors[target]
        bound = cells[place].value - dot * near.scales[query] * far.scales[target] + error
        cells[used].query, cells[used].target = query, target
        used += bound >= min(queries.cutoffs[query], targets.cutoffs[target])
    return used


@reassociating
def _score(large: Floats, small: Floats, target_large: Floats, target_small: Floats, cells: np.ndarray) -> None:
    for cell in cells:
        total = np.float32(0)
        for i in range(large.shape[1]):
            total += large[cell.query, i] * target_large[cell.target, i]
        for i in range(small.shape[1]):
            total -= small[cell.query, i] * target_small[cell.target, i]
        cell.value = total


@kernel
def split(own: Floats, means: Floats, share: float, large: Floats, small: Floats) -> None:
    """Write U = (1 − share) X + share M, and D = X − U."""
    for row in range(len(own)):
        for i in range(own.shape[1]):
            gap = share * (own[row, i] - means[row, i])
            large[row, i], small[row, i] = own[row, i] - gap, gap
