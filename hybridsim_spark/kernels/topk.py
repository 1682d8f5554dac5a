"""Keeping the best few partners of each vertex, among those that the pair rules allow."""

from typing import Any, NamedTuple

import numpy as np

from hybridsim_spark.core.arrays import Flags, Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel
from hybridsim_spark.kernels.lanes import WIDTH, at_least, load, lowest_bit, prefetch

EMPTY = -1
SLACK = 1e-9  # scores that agree to 9 decimals are tied; below 1, to as many significant digits
STEPS = round(1 / SLACK)
SPLITTER = 2.0**23 + 1  # Veltkamp's, which leaves 30 of a double's 53 bits
AHEAD = 4  # how many heaps ahead reads are announced


class Roles(NamedTuple):
    """Some vertices, with what the pair rules need to know of each."""

    numbers: Ints
    is_source: Flags
    is_target: Flags
    group: Ints  # a pair must have the same
    marks: Ints  # (vertices, columns): a pair must differ in each, where 0 differs from all
    excluded: SparseRows  # the numbers that it is never paired with, ascending; no entries if there are none


class Heaps(NamedTuple):
    """A min-heap for each vertex, as (vertices, depth) arrays. Of equal values, the higher partner is the lesser.

    That order is total, so what a heap ends up with does not depend on the order of the pushes.
    """

    values: Floats
    partners: Ints  # EMPTY in unfilled places
    cutoffs: Floats  # the least value that each may yet take, packed so that it stays in cache

    @classmethod
    def empty(cls, wanted: Flags, depth: int, floor: float, dtype: type) -> "Heaps":
        """Make heaps that take values of at least `floor`. Those of vertices not `wanted` take nothing."""
        cutoffs: Floats = np.append(np.where(wanted, floor, np.inf), np.full(WIDTH, np.inf)).astype(dtype)
        values: Floats = np.full((len(wanted), depth), -np.inf, dtype)
        return cls(values, np.full(values.shape, EMPTY, np.int32), cutoffs)

    def entries(self) -> tuple[Ints, Ints, Floats]:
        """Return each entry's row, partner and value."""
        filled = self.partners != EMPTY
        rows = np.repeat(np.arange(len(filled), dtype=np.int32), filled.sum(axis=1))
        return rows, self.partners[filled], self.values[filled]


@inlined
def _tied(value: float) -> float:
    if abs(value) < 1:
        return value * SPLITTER - (value * SPLITTER - value)
    return np.rint(value * STEPS) / STEPS


def lowered(closeness: Any) -> Any:
    """The least that ties with a closeness, or with each of some."""
    return closeness - SLACK * np.minimum(abs(closeness), 1) - 1e-15 * abs(closeness)


_lowered = inlined(lowered)


@kernel
def tied(values: Floats) -> Floats:
    """Round scores, so that those that differ only by rounding errors are equal."""
    rounded = np.empty(len(values))
    for place in range(len(values)):
        rounded[place] = _tied(values[place])
    return rounded


@inlined
def push(heaps: Heaps, row: int, value: float, partner: int, place: int) -> None:
    """Put an entry in the place of a heap's entry, if it is greater. The least entry has the place 0."""
    values, partners, cutoffs = heaps
    if values.itemsize == 8:
        value = _tied(value)
    if value < values[row, place] or (value == values[row, place] and partner >= partners[row, place]):
        return
    depth = values.shape[1]
    while 2 * place + 1 < depth:
        child = 2 * place + 1
        other = min(child + 1, depth - 1)
        child += (values[row, other] < values[row, child]) | (
            (values[row, other] == values[row, child]) & (partners[row, other] > partners[row, child])
        )
        if values[row, child] > value or (values[row, child] == value and partners[row, child] < partner):
            break
        values[row, place], partners[row, place] = values[row, child], partners[row, child]
        place = child
    values[row, place], partners[row, place] = value, partner
    cutoffs[row] = max(cutoffs[row], _lowered(values[row, 0]) if values.itemsize == 8 else values[row, 0])


@inlined
def may_meet(one: Roles, row: int, other: Roles, other_row: int) -> bool:
    """Apply the pair rules, all of which are symmetric."""
    number = other.numbers[other_row]
    if one.numbers[row] == number or one.group[row] != other.group[other_row]:
        return False
    for column in range(one.marks.shape[1]):
        if one.marks[row, column] != 0 and one.marks[row, column] == other.marks[other_row, column]:
            return False
    bounds, excluded, _ = one.excluded
    if not excluded.size:
        return True
    low, high = bounds[row], bounds[row + 1]
    while low < high:
        middle = (low + high) // 2
        if excluded[middle] < number:
            low = middle + 1
        else:
            high = middle
    return low == bounds[row + 1] or excluded[low] != number


@kernel
def allowed(sources: Roles, rows: Ints, targets: Roles, target_rows: Ints) -> Flags:
    """Mark the listed pairs that a table may hold."""
    marked = np.empty(len(rows), np.bool_)
    for pair in range(len(rows)):
        row, other = rows[pair], target_rows[pair]
        marked[pair] = sources.is_source[row] and targets.is_target[other] and may_meet(sources, row, targets, other)
    return marked


@kernel
def push_strip(
    strip: Floats,
    first_query: int,
    count: int,
    queries: Roles,
    query_heaps: Heaps,
    first_target: int,
    targets: Roles,
    target_heaps: Heaps,
    triangle: bool,
) -> None:
    """Push a (targets, queries) strip, whose first `count` columns are real, onto the heaps of both sides.

    With `triangle` the two sides are one, and a pair counts only where its target comes after its query.
    """
    query_cutoffs, target_cutoffs = query_heaps.cutoffs, target_heaps.cutoffs
    hopeful, depth = np.empty(len(strip), np.int64), target_heaps.values.shape[1]
    for column in range(0, count, WIDTH):
        first = first_query + column
        real, eligible = 0, np.int64(0)
        for lane in range(min(WIDTH, count - column)):
            real |= 1 << lane
            eligible |= np.int64(queries.is_target[first + lane]) << lane
        # Most rows offer nothing. Finding the others first takes no branch, and lets their heaps be fetched early.
        found, limits = 0, load(query_cutoffs, first, WIDTH)
        for row in range(len(strip)):
            values = load(strip, row * strip.shape[1] + column, WIDTH)
            hopeful[found] = row
            found += (at_least(values, limits) | at_least(values, target_cutoffs[first_target + row])) != 0
        for place in range(found):
            coming = (first_target + hopeful[min(place + AHEAD, found - 1)]) * depth
            for line in range(2):
                prefetch(target_heaps.values, coming + line * (64 // strip.itemsize))
                prefetch(target_heaps.partners, coming + 16 * line)
            row = hopeful[place]
            target = first_target + row
            values = load(strip, row * strip.shape[1] + column, WIDTH)
            for_queries = at_least(values, load(query_cutoffs, first, WIDTH)) & real * targets.is_target[target]
            for_target = at_least(values, target_cutoffs[target]) & eligible
            pending = for_queries | for_target
            while pending:
                lane = lowest_bit(pending)
                pending &= pending - 1
                query, value = first + lane, strip[row, column + lane]
                if (triangle and target <= query) or not may_meet(queries, query, targets, target):
                    continue
                if for_queries >> lane & 1:
                    push(query_heaps, query, value, targets.numbers[target], 0)
                if for_target >> lane & 1:
                    push(target_heaps, target, value, queries.numbers[query], 0)


@kernel
def push_cells(
    cells: np.ndarray, queries: Roles, query_heaps: Heaps, targets: Roles, target_heaps: Heaps, triangle: bool
) -> None:
    """Like `push_strip`, for records of a `query`, a `target` and a `value`."""
    for cell in cells:
        query, target, value = cell.query, cell.target, cell.value
        if (triangle and target <= query) or not may_meet(queries, query, targets, target):
            continue
        if value >= query_heaps.cutoffs[query] and targets.is_target[target]:
            push(query_heaps, query, value, targets.numbers[target], 0)
        if value >= target_heaps.cutoffs[target] and queries.is_target[query]:
            push(target_heaps, target, value, queries.numbers[query], 0)


@kernel
def push_pairs(heaps: Heaps, rows: Ints, partners: Ints, values: Floats, repeats: bool) -> None:
    """Push listed entries. With `repeats`, a partner may come several times, and counts with its greatest value."""
    depth = heaps.values.shape[1]
    for entry in range(len(rows)):
        row, coming = rows[entry], rows[min(entry + 6 * AHEAD, len(rows) - 1)]
        prefetch(heaps.cutoffs, coming)
        for line in range(2):
            prefetch(heaps.values, coming * depth + 16 * line)
            prefetch(heaps.partners, coming * depth + 16 * line)
        if values[entry] < heaps.cutoffs[row]:
            continue
        held = 0
        for place in range(depth if repeats else 0):
            held += place * (heaps.partners[row, place] == partners[entry])
        push(heaps, row, values[entry], partners[entry], held)


@kernel
def cells_at_least(strip: Floats, count: int, floor: float) -> tuple[Ints, Ints]:
    """Return the rows and columns of a strip's values that reach the floor, among its first `count` columns."""
    rows, columns, used = np.empty(strip.size, np.int32), np.empty(strip.size, np.int32), 0
    for row in range(len(strip)):
        for first in range(0, count, WIDTH):
            pending = at_least(load(strip, row * strip.shape[1] + first, WIDTH), floor)
            while pending:
                rows[used], columns[used] = row, first + lowest_bit(pending)
                used += columns[used] < count
                pending &= pending - 1
    return rows[:used].copy(), columns[:used].copy()


@kernel
def best_of_rows(bounds: Ints, values: Floats, k: int) -> Ints:
    """Return the places of each row's k greatest values, best first. Tied values keep their order."""
    values = tied(values)
    chosen, used = np.empty(min(len(values), k * (len(bounds) - 1)), np.int64), 0
    for row in range(len(bounds) - 1):
        start, stop = bounds[row], bounds[row + 1]
        first = used
        if k > 64:
            for place in np.argsort(-values[start:stop], kind="mergesort")[:k]:
                chosen[used], used = start + place, used + 1
            continue
        for entry in range(start, stop):  # an insertion sort, which is quicker for a few
            value, place = values[entry], used
            while place > first and values[chosen[place - 1]] < value:
                place -= 1
            if place - first < k:
                used = min(used + 1, first + k)
                for later in range(used - 1, place, -1):
                    chosen[later] = chosen[later - 1]
                chosen[place] = entry
    return chosen[:used]
