"""Array types, and the few array idioms that every layer uses."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
NOISE = 1e-12  # more than rounding errors leave of a 0, among numbers of about 1


def pair_keys(src: Ints, dst: Ints) -> Ints:
    """Join pairs of vertex numbers into single integers that sort by `src`, then `dst`."""
    return (src.astype(np.int64) << 32) | dst


def split_keys(keys: Ints) -> tuple[Ints, Ints]:
    """Undo `pair_keys`."""
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)


def run_bounds(values: NDArray[Any]) -> Ints:
    """Return where each run of equal values starts, and the length as a last entry."""
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    return np.concatenate([[0], changes, [len(values)]]) if len(values) else np.zeros(1, np.int64)


def distinct(values: Ints) -> Ints:
    """Sort and drop repeats. On many distinct integers this is far quicker than `np.unique`."""
    ordered = np.sort(values)
    return ordered[run_bounds(ordered)[:-1]]


def renumbered(values: Ints, limit: int) -> tuple[Ints, Ints]:
    """Return the distinct ones of integers below `limit`, ascending, and the place of each value among them."""
    if 32 * len(values) < limit:
        found = distinct(values)
        return found, np.searchsorted(found, values).astype(np.int32)
    places = np.zeros(limit, np.int32)
    places[values] = 1
    found = np.flatnonzero(places).astype(np.int32)
    places[found] = np.arange(len(found))
    return found, places[values]


def numbers_in(block: range) -> Ints:
    return np.arange(block.start, block.stop, dtype=np.int32)


def block_of(blocks: Sequence[range], numbers: Ints) -> Ints:
    """The index of each number's block."""
    if all(len(block) == len(blocks[0]) for block in blocks[:-1]) and len(blocks[-1]) <= len(blocks[0]):
        return numbers // len(blocks[0])
    return np.searchsorted([block.start for block in blocks], numbers, "right") - 1


def owners(bounds: Ints) -> Ints:
    """The row of each entry of a CSR matrix."""
    return np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))


def places_in(bounds: Ints) -> Ints:
    """The place of each entry of a CSR matrix within its row."""
    return np.arange(bounds[-1]) - bounds[owners(bounds)]


def frozen(values: NDArray[Any], dtype: Any = None) -> NDArray[Any]:
    """A contiguous, read-only view. Mapped arrays are read-only, and Numba would compile a kernel for each mix."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


def groups(labels: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each non-negative label with the ascending positions that hold it."""
    ordered, positions = split_keys(np.sort(pair_keys(labels, np.arange(len(labels)))))
    for start, stop in pairwise(run_bounds(ordered)):
        yield int(ordered[start]), positions[start:stop]


def offsets(lengths: Ints | Flags) -> Ints:
    """Turn row lengths into row bounds, as in a CSR matrix."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(sizes: Ints | Floats, limit: float, most: int | None = None) -> Iterator[slice]:
    """Cut items into runs of at most `most`, whose sizes add up to at most `limit` unless alone."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + limit, "right")))
        stop = min(stop, start + most) if most else stop
        yield slice(start, stop)
        start = stop


def positions_in(ordered: Ints, values: Ints) -> Ints:
    """Find `values` in a sorted array. A missing one gets the position one past the end."""
    found = np.searchsorted(ordered, values)
    if len(ordered):
        found[ordered.take(found, mode="clip") != values] = len(ordered)
    return found


def scramble(values: Ints, seed: int = 0) -> NDArray[np.uint64]:
    """Hash integers to well-mixed 64-bit ones (the SplitMix64 finaliser)."""
    mixed = values.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def draws(numbers: Ints, seed: int) -> Floats:
    """A seeded random number from 0 up to 1 for each integer, the same on any machine."""
    return (scramble(numbers, -seed - 2) >> np.uint64(11)) / 2**53
