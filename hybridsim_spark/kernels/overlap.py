"""Inner products of sparse rows, many at once.

A few rows are *seated*, one to a SIMD lane, in a table with a line for each token that they hold.
Adding up the lines of another row's tokens then gives its inner product with all of them. The cost
does not depend on how common the tokens are, as it would with an inverted index.

With `ratio`, the score is x·y / (x·x + y·y − x·y): Tanimoto, and Jaccard on sets. Empty rows score 0.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hybridsim_spark.arrays import Floats, Ints, pair_keys, spans, split_keys
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel
from hybridsim_spark.kernels.lanes import aligned_zeros, load, store

WIDE = 64  # lanes when everything is scored against everything
NARROW = 16  # lanes for one vertex and its neighbours
TABLE_LINES = 1 << 17  # long rows are seated fewer at a time, to bound the table


def matrix(left: Bags, right: Bags, ratio: bool) -> Floats:
    """Score all (m, n) pairs."""
    scores = np.empty((len(left), len(right)))
    for seated, table, lines, squares in _seatings(right, left, np.float64):
        _score_rows(left.rows, left.squares, table, lines, squares, ratio, scores, seated.start)
    return scores


def blended_strips(
    queries: Bags, content: Bags, neighbours: SparseRows, blend: tuple[float, float], ratio: bool, dtype: type
) -> Iterator[tuple[slice, Floats]]:
    """Yield query rows and their (targets, WIDE) strip of a·S(q, t) + b·mean S(q, N(t)), for blend (a, b).

    The targets are the first rows of `content`. Each strip reuses the memory of the one before.
    """
    scores = aligned_zeros(len(content), WIDE, dtype)
    strip = aligned_zeros(len(neighbours.bounds) - 1, WIDE, dtype)
    for seated, table, lines, squares in _seatings(queries, content, dtype):
        _score_rows(content.rows, content.squares, table, lines, squares, ratio, scores, 0)
        _blend(scores, neighbours, *blend, strip)
        yield seated, strip


def pair_means(
    queries: Bags, query_rows: Ints, content: Bags, neighbours: SparseRows, target_rows: Ints, ratio: bool
) -> tuple[Floats, Floats]:
    """For each listed (query, target), return S(q, t) and the mean of S(q, u) over t's neighbours."""
    targets, order = split_keys(np.sort(pair_keys(target_rows, np.arange(len(target_rows)))))
    table = aligned_zeros(max(TABLE_LINES, content.lengths.max(initial=0)) + 1, NARROW, np.float64)
    lines = np.zeros(len(content.vocabulary) + 1, np.int32)
    own, means = np.empty(len(order)), np.zeros(len(order))
    _score_pairs(
        queries.spelled_in(content.vocabulary), queries.squares, query_rows[order].astype(np.int32),
        content.rows, content.squares, neighbours, targets, ratio, table, lines, own, means,
    )  # fmt: skip
    unsorted = np.empty((2, len(order)))
    unsorted[0, order], unsorted[1, order] = own, means
    return unsorted[0], unsorted[1]


def _seatings(guests: Bags, others: Bags, dtype: type) -> Iterator[tuple[slice, Floats, Ints, Floats]]:
    """Seat `guests` a few at a time. Yield which, the table, each token's line in it, and their x·x."""
    rows = guests.spelled_in(others.vocabulary)
    seatings = list(spans(guests.lengths, TABLE_LINES, WIDE))
    most = max((rows.bounds[seated.stop] - rows.bounds[seated.start] for seated in seatings), default=0)
    table = aligned_zeros(min(most, len(others.vocabulary) + 1) + 1, WIDE, dtype)
    lines = np.zeros(len(others.vocabulary) + 1, np.int32)
    squares = np.ones(WIDE, dtype)
    for seated in seatings:
        members = np.arange(seated.start, seated.stop, dtype=np.int32)
        _seat(rows, guests.squares, members, table, lines, squares)
        yield seated, table, lines, squares
        _unseat(rows, members, table, lines)


@kernel
def _seat(rows: SparseRows, squares: Floats, members: Ints, table: Floats, lines: Ints, seated: Floats) -> None:
    used = 0  # line 0 stays empty, for the tokens that no member holds
    for lane, row in enumerate(members):
        seated[lane] = squares[row] if squares[row] > 0 else 1.0  # an empty row must not give 0/0
        for entry in range(rows.bounds[row], rows.bounds[row + 1]):
            token = np.uint32(rows.columns[entry])
            fresh = lines[token] == 0
            used += fresh
            lines[token] = used if fresh else lines[token]
            table[np.uint32(lines[token]), lane] = rows.values[entry] if rows.values.size else 1.0


@kernel
def _unseat(rows: SparseRows, members: Ints, table: Floats, lines: Ints) -> None:
    used = 0
    for row in members:
        for entry in range(rows.bounds[row], rows.bounds[row + 1]):
            token = np.uint32(rows.columns[entry])
            used = max(used, lines[token])
            lines[token] = 0
    table[: used + 1] = 0


def _scorer(width: int) -> Any:
    """Make the function that scores one row against `width` seated ones."""

    @inlined
    def score(rows: SparseRows, row: int, square: float, table: Floats, lines: Ints, seated: Any, ratio: bool) -> Any:
        dot = load(table, 0, width)
        entries = range(np.uint64(rows.bounds[row]), np.uint64(rows.bounds[row + 1]))
        if rows.values.size:
            for entry in entries:
                line = lines[np.uint32(rows.columns[entry])]
                dot = dot + load(table, line * width, width) * rows.values[entry]
        else:
            for entry in entries:
                dot = dot + load(table, lines[np.uint32(rows.columns[entry])] * width, width)
        return dot / (load(seated, 0, width) + square - dot) if ratio else dot

    return score


_score_wide, _score_narrow = _scorer(WIDE), _scorer(NARROW)


@kernel
def _score_rows(
    rows: SparseRows,
    squares: Floats,
    table: Floats,
    lines: Ints,
    seated: Floats,
    ratio: bool,
    out: Floats,
    column: int,
) -> None:
    """Write scores from `column` on. Lanes past the seated rows land where the next seating will write."""
    spare, room = np.empty(WIDE, out.dtype), out.shape[1] - column
    for row in range(len(squares)):
        scores = _score_wide(rows, row, squares[row], table, lines, seated, ratio)
        if room >= WIDE:
            store(out, row * out.shape[1] + column, scores)
        else:
            store(spare, 0, scores)
            for lane in range(room):
                out[row, column + lane] = spare[lane]


@kernel
def _blend(scores: Floats, neighbours: SparseRows, own: float, mean: float, out: Floats) -> None:
    for target in range(len(out)):
        total = load(scores, target * WIDE, WIDE) * own
        for entry in range(np.uint64(neighbours.bounds[target]), np.uint64(neighbours.bounds[target + 1])):
            total = total + load(scores, neighbours.columns[entry] * WIDE, WIDE) * (mean * neighbours.values[entry])
        store(out, target * WIDE, total)


@kernel
def _score_pairs(
    queries: SparseRows, query_squares: Floats, query_rows: Ints, rows: SparseRows, squares: Floats,
    neighbours: SparseRows, targets: Ints, ratio: bool, table: Floats, lines: Ints, own: Floats, means: Floats,
) -> None:  # fmt: skip
    """Seat each target with its neighbours once, for all the queries that are paired with it."""
    members = np.empty(NARROW, np.int32)
    shares, seated, scores = np.zeros(NARROW), np.ones(NARROW), np.empty(NARROW)
    start = 0
    while start < len(targets):
        target, stop = targets[start], start
        while stop < len(targets) and targets[stop] == target:
            stop += 1
        itself = neighbours.bounds[target] - 1  # the target takes the seat before its first neighbour
        entry = itself
        while entry < neighbours.bounds[target + 1]:
            first, count, tokens = entry, 0, 0
            while count < NARROW and entry < neighbours.bounds[target + 1]:
                member = target if entry == itself else neighbours.columns[entry]
                tokens += rows.bounds[member + 1] - rows.bounds[member]
                if tokens >= len(table):
                    break
                members[count], shares[count] = member, 0.0 if entry == itself else neighbours.values[entry]
                count, entry = count + 1, entry + 1
            _seat(rows, squares, members[:count], table, lines, seated)
            for pair in range(start, stop):
                row = query_rows[pair]
                store(scores, 0, _score_narrow(queries, row, query_squares[row], table, lines, seated, ratio))
                if first == itself:
                    own[pair] = scores[0]
                mean = 0.0
                for lane in range(count):
                    mean += scores[lane] * shares[lane]
                means[pair] += mean
            _unseat(rows, members[:count], table, lines)
        start = stop
