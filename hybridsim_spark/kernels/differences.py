"""Strips of U Uᵀ − D Dᵀ for a small D, at little more than the cost of the first product.

By Cauchy–Schwarz, the second moves a score by at most ‖d‖ ‖d'‖. It is computed only for the pairs that could then
still enter a heap. The others keep the first product, which is below their cutoffs too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels import products
from hybridsim_spark.kernels.jit import kernel, reassociating
from hybridsim_spark.kernels.lanes import WIDTH, at_least, load, lowest_bit
from hybridsim_spark.kernels.tiling import STRIP_ROWS, Tiling

MOST_LISTED = 1 / 10  # of a strip's cells; for more, a whole product is quicker


class Side(NamedTuple):
    """The queries or the targets, in float32."""

    large: Floats  # U
    small: Floats  # D
    cutoffs: Floats  # of their heaps, which rise as the strips are pushed


def strips(queries: Side, targets: Side, tiling: Tiling) -> Iterator[Floats]:
    # Rounded up, so that the filter can keep too much but never too little.
    near, far = (np.pad(np.linalg.norm(side.small, axis=1) * 1.001, (0, WIDTH)) for side in (queries, targets))
    cells = np.empty((int(MOST_LISTED * STRIP_ROWS * tiling.width), 2), np.int32)
    first = products.strips(queries.large, targets.large, tiling, np.float32)
    for (asked, span), strip in zip(tiling.strips(), first, strict=True):
        count, at = asked.stop - asked.start, asked.start
        listed = _hopeful(strip, count, near[at:], queries.cutoffs[at:], far[span], targets.cutoffs[span], cells)
        if listed < len(cells):
            _subtract(strip, cells[:listed], queries.small[asked], targets.small[span])
        else:
            strip[:, :count] -= targets.small[span] @ queries.small[asked].T
        yield strip


@kernel
def _hopeful(
    strip: Floats, count: int, lengths: Floats, cutoffs: Floats, row_lengths: Floats, row_cutoffs: Floats, cells: Ints
) -> int:
    """List the cells whose bound reaches a cutoff, until `cells` is full. Return how many."""
    used = 0
    for row in range(len(strip)):
        for first in range(0, count, WIDTH):
            bounds = load(strip, row * strip.shape[1] + first, WIDTH) + load(lengths, first, WIDTH) * row_lengths[row]
            pending = at_least(bounds, load(cutoffs, first, WIDTH)) | at_least(bounds, row_cutoffs[row])
            while pending:
                if used == len(cells):
                    return used
                cells[used, 0], cells[used, 1] = row, first + lowest_bit(pending)
                used += cells[used, 1] < count
                pending &= pending - 1
    return used


@reassociating
def _subtract(strip: Floats, cells: Ints, queries: Floats, targets: Floats) -> None:
    for cell in range(len(cells)):
        target, query, product = targets[cells[cell, 0]], queries[cells[cell, 1]], np.float32(0)
        for i in range(len(query)):
            product += query[i] * target[i]
        strip[cells[cell, 0], cells[cell, 1]] -= product
