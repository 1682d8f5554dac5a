"""Keeping the best few of each row."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hybridsim_spark.arrays import Flags, Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel
from hybridsim_spark.kernels.lanes import above, load, prefetch

WIDTH = 64
NOBODY = -1
AHEAD = 4  # how many lists ahead reads are announced


class Shortlists(NamedTuple):
    """A min-heap for each vertex, as (vertices, depth) arrays. Unfilled places hold NOBODY."""

    values: Floats
    partners: Ints

    @classmethod
    def empty(cls, wanted: Flags, depth: int, floor: float, dtype: type) -> "Shortlists":
        """Make lists that take values above `floor`. Those of vertices not `wanted` take nothing."""
        values: Floats = np.repeat(np.where(wanted, floor, np.inf).astype(dtype)[:, None], depth, axis=1)
        return cls(values, np.full(values.shape, NOBODY, np.int32))

    def merged(self, other: "Shortlists") -> "Shortlists":
        """Return the best of both. This one's arrays are reused."""
        _merge(self.values, self.partners, other.values.astype(self.values.dtype, copy=False), other.partners)
        return self


class Side(NamedTuple):
    """The queries or the targets of a strip."""

    numbers: Ints
    eligible: Flags  # may it enter the other side's lists?
    lists: Shortlists
    cutoffs: Floats  # a copy of each list's least value, packed so that it stays in cache

    @classmethod
    def of(cls, numbers: Ints, eligible: Flags, lists: Shortlists) -> "Side":
        padding = np.full(WIDTH, np.inf, lists.values.dtype)
        return cls(numbers, eligible, lists, np.concatenate([lists.values[:, 0], padding]))


@inlined
def _replace_least(values: Floats, partners: Ints, row: int, value: float, partner: int) -> float:
    """Put an entry in the place of a heap's least one. Return the new least value."""
    depth, place = values.shape[1], 0
    while 2 * place + 1 < depth:
        child = 2 * place + 1
        child += values[row, min(child + 1, depth - 1)] < values[row, child]
        if values[row, child] >= value:
            break
        values[row, place], partners[row, place] = values[row, child], partners[row, child]
        place = child
    values[row, place], partners[row, place] = value, partner
    return values[row, 0]


@inlined
def _holds(rows: SparseRows, row: int, column: int) -> bool:
    low, high = rows.bounds[row], rows.bounds[row + 1]
    while low < high:
        middle = (low + high) // 2
        if rows.columns[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low < rows.bounds[row + 1] and rows.columns[low] == column


@kernel
def offer(
    strip: Floats,
    first_target: int,
    first_query: int,
    count: int,
    queries: Side,
    targets: Side,
    barred: SparseRows,
) -> None:
    """Offer a (targets, queries) strip to the lists of both sides.

    The strip is a multiple of WIDTH wide, and its first `count` columns are real. A query is never
    paired with itself, nor with the numbers in its row of `barred`.
    """
    query_values, query_partners = queries.lists
    target_values, target_partners = targets.lists
    query_cutoffs, target_cutoffs = queries.cutoffs, targets.cutoffs
    hopeful = np.empty(len(strip), np.int64)
    for column in range(0, count, WIDTH):
        first = first_query + column
        real, eligible = 0, np.int64(0)
        for lane in range(min(WIDTH, count - column)):
            real |= 1 << lane
            eligible |= np.int64(queries.eligible[first + lane]) << lane
        # Most rows offer nothing. Finding the others first takes no branch, and lets their lists be fetched early.
        found = 0
        for row in range(len(strip)):
            values = load(strip, row * strip.shape[1] + column, WIDTH)
            for_queries = above(values, load(query_cutoffs, first, WIDTH))
            hopeful[found] = row
            found += (for_queries | above(values, target_cutoffs[first_target + row])) != 0
        for place in range(found):
            coming = (first_target + hopeful[min(place + AHEAD, found - 1)]) * target_values.shape[1]
            for line in range(2):
                prefetch(target_values, coming + 16 * line)
                prefetch(target_partners, coming + 16 * line)
            row = hopeful[place]
            target = first_target + row
            values = load(strip, row * strip.shape[1] + column, WIDTH)
            for_queries = above(values, load(query_cutoffs, first, WIDTH)) & real * targets.eligible[target]
            for_target = above(values, target_cutoffs[target]) & eligible
            pending = for_queries | for_target
            while pending:
                lane = trailing_zeros(pending)
                pending &= pending - 1
                query, value = first + lane, strip[row, column + lane]
                asker, number = queries.numbers[query], targets.numbers[target]
                if asker == number or (barred.columns.size and _holds(barred, query, number)):
                    continue
                if for_queries >> lane & 1:
                    query_cutoffs[query] = _replace_least(query_values, query_partners, query, value, number)
                if for_target >> lane & 1 and value > target_cutoffs[target]:
                    target_cutoffs[target] = _replace_least(target_values, target_partners, target, value, asker)


@kernel
def _merge(values: Floats, partners: Ints, other_values: Floats, other_partners: Ints) -> None:
    for row in range(len(values)):
        for place in range(other_values.shape[1]):
            if other_partners[row, place] != NOBODY and other_values[row, place] > values[row, 0]:
                _replace_least(values, partners, row, other_values[row, place], other_partners[row, place])


@kernel
def best_of_rows(bounds: Ints, values: Floats, k: int) -> Flags:
    """Mark the k greatest values of each row, the earliest among equals. Minus infinity is never marked."""
    marked = np.zeros(len(values), np.bool_)
    k = min(k, len(values))
    heap, unused = np.empty((1, k)), np.empty((1, k), np.int32)
    for row in range(len(bounds) - 1):
        start, stop = bounds[row], bounds[row + 1]
        least, ties = -np.inf, 0
        if stop - start > k:
            heap[:] = -np.inf
            for entry in range(start, stop):
                if values[entry] > least:
                    least = _replace_least(heap, unused, 0, values[entry], 0)
            for place in range(k):
                ties += heap[0, place] == least > -np.inf
        for entry in range(start, stop):
            if values[entry] > least:
                marked[entry] = True
            elif ties and values[entry] == least:
                marked[entry], ties = True, ties - 1
    return marked
