"""Lower bounds on the Manhattan, Euclidean and Chebyshev distances of dense rows, in float32 and from differences."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hybridsim_spark.core.arrays import Floats
from hybridsim_spark.kernels.averaging import ROUNDING
from hybridsim_spark.kernels.jit import inlined, kernel
from hybridsim_spark.kernels.lanes import WIDTH, aligned_zeros, load, magnitude, ordered, root, store
from hybridsim_spark.kernels.quantized import origin_of
from hybridsim_spark.kernels.tiling import STRIP_ROWS, Tiling

POWERS = (1.0, 2.0, np.inf)
ROWS, LANES = 4, 32  # of a tile
# A true closeness is at most (1 + r) times a negated bound, plus a, even after another few roundings.
ERROR = (-4 * ROUNDING, float(np.finfo(np.float32).tiny))


def strips(queries: Floats, targets: Floats, tiling: Tiling, p: float) -> Iterator[Floats]:
    """Each strip reuses the memory of the one before."""
    origin, width = origin_of(queries), queries.shape[1]
    reach = max(
        1e-300, *(abs(end(side, axis=0) - origin).max() for side in (queries, targets) for end in (np.min, np.max))
    )
    (near, near_errors), (far, far_errors) = (_narrowed(side, origin, 1 / reach, p) for side in (queries, targets))
    # Beyond what float32 can hold, a bound is merely too low.
    unit = np.float32(min(reach, 1e30) * (reach > 1e-30) * (1 - (width + 8) * ROUNDING))
    out, panel = aligned_zeros(STRIP_ROWS, WIDTH, np.float32), aligned_zeros(width, WIDTH, np.float32)
    for chunk, spans in tiling.chunks():
        panel[:] = near[chunk.start : chunk.start + WIDTH].T
        for span in spans:
            strip = out[: span.stop - span.start]
            _bound(panel, near_errors[chunk.start :], far[span.start :], far_errors[span.start :], p, unit, strip)
            yield strip


def _narrowed(rows: Floats, origin: Floats, scale: float, p: float) -> tuple[Floats, Floats]:
    """Return the rows within ±1, with WIDTH more of zeros, and more than how far rounding has moved each."""
    moved = np.zeros((len(rows) + WIDTH, rows.shape[1]), np.float32)
    _move(rows, origin, scale, moved)
    return moved, np.linalg.norm(moved, p, axis=1) * np.float32(2 * ROUNDING) + np.float32(1e-18)


@kernel
def _move(rows: Floats, origin: Floats, scale: float, out: Floats) -> None:
    for row in range(len(rows)):
        for i in range(len(origin)):
            out[row, i] = (rows[row, i] - origin[i]) * scale


@kernel
def _bound(panel: Floats, errors: Floats, rows: Floats, row_errors: Floats, p: float, unit: float, out: Floats) -> None:
    """`out` must have room for a multiple of ROWS rows."""
    for lane in range(0, WIDTH, LANES):
        own = load(errors, lane, LANES)
        for row in range(0, len(out), ROWS):
            if p == 1:  # each is compiled for its constant
                totals = _tile(panel, lane, rows, row, 1.0)
            elif p == 2:
                totals = _tile(panel, lane, rows, row, 2.0)
            else:
                totals = _tile(panel, lane, rows, row, np.inf)
            for i in range(ROWS):
                bounds = (root(totals[i]) if p == 2 else totals[i]) - own - row_errors[row + i]
                store(out, (row + i) * WIDTH + lane, ordered(bounds, own * 0)[0] * unit)


@inlined
def _tile(panel: Floats, lane: int, rows: Floats, row: int, p: float) -> Any:
    a = b = c = d = load(panel, lane, LANES) * 0
    for i in range(len(panel)):
        column = load(panel, i * WIDTH + lane, LANES)
        a, b = _added(a, column - rows[row, i], p), _added(b, column - rows[row + 1, i], p)
        c, d = _added(c, column - rows[row + 2, i], p), _added(d, column - rows[row + 3, i], p)
    return a, b, c, d


@inlined
def _added(total: Any, gap: Any, p: float) -> Any:
    return total + gap * gap if p == 2 else total + magnitude(gap) if p == 1 else ordered(total, magnitude(gap))[0]


@kernel
def as_ratios(distances: Floats, row_squares: Floats, squares: Floats) -> None:
    """Turn lower bounds on ‖x − y‖ into upper bounds on Tanimoto's ratio: (s − d²) / (s + d²), with s = x·x + y·y."""
    for row in range(len(distances)):
        for column in range(len(squares)):
            both, gap = row_squares[row] + squares[column], np.float64(distances[row, column]) ** 2
            distances[row, column] = (both - gap) / (both + gap) if both > 0 else 0.0
