"""Lloyd's k-means: its two steps, `nearest` and `group_sums`, and a few rounds of them to partition dense vectors."""

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.jit import kernel

CELLS = 1 << 18  # distances at a time, which stay in the cache


def centres_of(points: Floats, count: int, rounds: int, seed: int, *, spherical: bool) -> Floats:
    """Spherical centres have length 1, so that the nearest has the greatest product."""
    centres = points[np.sort(np.random.default_rng(seed).choice(len(points), min(count, len(points)), replace=False))]
    for step in range(rounds + 1):
        if spherical:
            centres = centres / np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-30)
        if step < rounds:
            sizes, totals = group_sums(points, nearest(points, centres, 1)[:, 0], len(centres))
            filled = sizes > 0
            centres[filled] = totals[filled] / sizes[filled, None]
    return centres


def group_sums(points: Floats, groups: Ints, count: int) -> tuple[Ints, Floats]:
    """Each group's size, and the sum of its points as (count, width). Those of several blocks can be added."""
    ones, bounds = np.ones(len(points), points.dtype), np.arange(len(points) + 1)
    members = sparse.csc_array((ones, groups, bounds), (count, len(points)))
    return np.bincount(groups, minlength=count), members @ points


def nearest(points: Floats, centres: Floats, count: int) -> Ints:
    """Each point's nearest centres, nearest first, as (points, at most `count`)."""
    found = np.empty((len(points), min(count, len(centres))), np.int32)
    halves, step = np.einsum("ij,ij->i", centres, centres) / 2, max(256, CELLS // len(centres))
    for start in range(0, len(points), step):
        _greatest(points[start : start + step] @ centres.T, halves, found[start : start + step])
    return found


@kernel
def _greatest(products: Floats, halves: Floats, found: Ints) -> None:
    best = np.empty(found.shape[1], products.dtype)
    for row in range(len(products)):
        best[:], found[row], least = -np.inf, np.arange(len(best)), -np.inf
        for column in range(len(halves)):
            value = products[row, column] - halves[column]
            if value > least:
                place = len(best) - 1
                while place and best[place - 1] < value:
                    best[place], found[row, place] = best[place - 1], found[row, place - 1]
                    place -= 1
                best[place], found[row, place] = value, column
                least = best[-1]
