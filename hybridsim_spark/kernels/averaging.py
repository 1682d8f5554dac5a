"""Neighbourhood means of strips of content scores."""

from collections.abc import Iterator

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.jit import kernel
from hybridsim_spark.kernels.lanes import WIDTH, aligned_zeros, capped, like, load, prefetch, store
from hybridsim_spark.kernels.tiling import STRIP_ROWS, Tiling

FRACTIONS = 60_000.0  # 1.0 in 16 bits
ROUNDING = 2.0**-24  # the relative error of one float32 operation
AHEAD = 16  # how far ahead random reads are announced


def blended_strips(
    scores: Iterator[Floats], tiling: Tiling, shares: SparseRows, own: float, mean: float, dtype: type, fractions: bool
) -> Iterator[Floats]:
    """Turn strips of S(q, u), for all rows u of a halo, into strips of own · S(q, t) + mean · (mean of S(q, N(t))).

    The targets t are the halo's first rows. With `fractions`, the scores are from 0 to 1, and are held in
    16 bits, rounded up, because memory traffic is what limits this loop. In float32, a mean is raised
    by as much as adding up its terms may have lost.
    """
    unit, targets = FRACTIONS if fractions else 1.0, len(shares.bounds) - 1
    held = aligned_zeros(tiling.targets, WIDTH, np.uint16 if fractions else dtype)
    out = aligned_zeros(STRIP_ROWS, WIDTH, dtype)
    error = 2 * ROUNDING * (dtype is np.float32)
    errors = (error, 0.0) if fractions else (-error, 0.0) if own + mean < 0 else (0.0, error)  # distances are negated
    for _, spans in tiling.chunks():
        for span in spans:
            _hold(next(scores), unit, unit if fractions else np.inf, held, span.start)
        for first in range(0, targets, STRIP_ROWS):
            _blend(held, shares, own / unit, mean / unit, *errors, first, out[: targets - first])
            yield out[: targets - first]


@kernel
def _hold(strip: Floats, unit: float, most: float, held: Floats, first: int) -> None:
    for row in range(len(strip)):
        store(held, (first + row) * WIDTH, like(capped(load(strip, row * WIDTH, WIDTH) * unit, most), held))


@kernel
def _blend(
    scores: Floats,
    neighbours: SparseRows,
    own: float,
    mean: float,
    relative: float,
    absolute: float,
    first: int,
    out: Floats,
) -> None:
    bounds, columns, shares = neighbours
    for row in range(len(out)):
        total = like(load(scores, (first + row) * WIDTH, WIDTH), out) * own
        for entry in range(np.uint64(bounds[first + row]), np.uint64(bounds[first + row + 1])):
            coming = columns[min(entry + np.uint64(AHEAD), np.uint64(len(columns) - 1))] * WIDTH
            prefetch(scores, coming)
            prefetch(scores, coming + WIDTH // 2)
            total = total + like(load(scores, columns[entry] * WIDTH, WIDTH), out) * (mean * shares[entry])
        terms = 4 + bounds[first + row + 1] - bounds[first + row]
        store(out, row * WIDTH, total * (1 + relative * terms) + absolute * terms)


@kernel
def add_halves(forward: Floats, columns: Ints, backward: Floats, rows: Ints, out: Floats) -> None:
    """Write forward[:, columns] + backward[rows]."""
    for row in range(len(out)):
        one, other = forward[row], backward[rows[row]]
        for column in range(len(columns)):
            out[row, column] = one[np.uint64(columns[column])] + other[column]
