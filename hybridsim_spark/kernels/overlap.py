"""Inner products of sparse rows, many at once.

A few rows are *seated*, one to a SIMD lane, in a table with a line for each token that they hold.
Adding up the lines of another row's tokens then gives its inner product with all of them. The cost
does not depend on how common the tokens are, as it would with an inverted index. But a line of weights
is four times as wide as one of a set, so a sweep of weights leaves the rare tokens to such an index.

With `ratio`, the score is x·y / (x·x + y·y − x·y): Tanimoto, and Jaccard on sets. Empty rows score 0.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hybridsim_spark.arrays import Floats, Ints, offsets, pair_keys, spans, split_keys
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel
from hybridsim_spark.kernels.lanes import aligned_zeros, like, load, prefetch, store

WIDE = 64  # lanes when everything is scored against everything
NARROW = 16  # lanes for one vertex and its neighbours
TABLE_LINES = 1 << 17  # long rows are seated fewer at a time, to bound the table
STRIP_ROWS = 2048  # a strip this high is still in the cache when it is read
FRACTIONS = 60_000.0  # 1.0 in 16 bits, with room above it for rounding errors
MOST_IN_A_BYTE = 255
COMMON = 1 / 128  # a token in this share of the rows costs as much in the index as in the table
AHEAD = 16  # how far ahead random reads are announced


class Seating(NamedTuple):
    table: Any  # (lines, lanes): weights, or for sets a byte that is 0 or 1. Line 0 stays empty.
    lines: Ints  # each token's line
    squares: Floats  # each lane's x·x

    @classmethod
    def empty(cls, bags: Bags, tokens: int, width: int, dtype: type) -> "Seating":
        """Make room for that many tokens of the vocabulary of `bags`, and one that stands for all others."""
        known = len(bags.vocabulary) + 1
        table = aligned_zeros(min(tokens, known) + 1, width, dtype if bags.weighted else np.uint8)
        return cls(table, np.zeros(known, np.int32), np.ones(width, dtype))


def matrix(left: Bags, right: Bags, ratio: bool) -> Floats:
    """Score all (m, n) pairs."""
    scores = np.empty((len(left), len(right)))
    for seated, seating in _seatings(right.spelled_in(left.vocabulary), right.squares, left, np.float64):
        _score_rows(left.rows, left.squares, seating, ratio, 1.0, scores, seated.start)
    return scores


def blended_strips(
    queries: Bags, content: Bags, neighbours: SparseRows, blend: tuple[float, float], ratio: bool, dtype: type
) -> Iterator[tuple[int, slice, Floats]]:
    """Yield strips of a·S(q, t) + b·mean S(q, N(t)) for the blend (a, b): first target, queries, (targets, WIDE).

    The targets are the first rows of `content`. Each strip reuses the memory of the one before. In
    float32, scores must be from 0 to 1: they are held as 16-bit fractions, rounded up, because memory
    traffic is what limits this loop.
    """
    unit, targets = FRACTIONS if dtype is np.float32 else 1.0, len(neighbours.bounds) - 1
    scores = aligned_zeros(len(content), WIDE, np.uint16 if dtype is np.float32 else dtype)
    strip = aligned_zeros(STRIP_ROWS, WIDE, dtype)
    asked = queries.spelled_in(content.vocabulary)
    rows, index = _split(content) if dtype is np.float32 and not ratio else (content.rows, None)
    for seated, seating in _seatings(asked, queries.squares, content, dtype):
        _score_rows(rows, content.squares, seating, ratio, unit, scores, 0)
        if index:
            _add_indexed(asked, seated.start, seated.stop, index, scores)
        for first in range(0, targets, STRIP_ROWS):
            _blend(scores, neighbours, blend[0] / unit, blend[1] / unit, first, strip[: targets - first])
            yield first, seated, strip[: targets - first]


def pair_means(
    queries: Bags, query_rows: Ints, content: Bags, neighbours: SparseRows, target_rows: Ints, ratio: bool
) -> tuple[Floats, Floats]:
    """For each listed (query, target), return S(q, t) and the mean of S(q, u) over t's neighbours."""
    targets, order = split_keys(np.sort(pair_keys(target_rows, np.arange(len(target_rows)))))
    seating = Seating.empty(content, max(TABLE_LINES, content.lengths.max(initial=0)), NARROW, np.float64)
    own, means = np.empty(len(order)), np.zeros(len(order))
    _score_pairs(
        queries.spelled_in(content.vocabulary), queries.squares, query_rows[order].astype(np.int32),
        content.rows, content.squares, neighbours, targets, ratio, seating, own, means,
    )  # fmt: skip
    for scores in (own, means):
        scores[order] = scores.copy()
    return own, means


def _split(bags: Bags) -> tuple[SparseRows, SparseRows]:
    """Return the rows with only their common tokens, and for each other token the rows that hold it."""
    bounds, columns, values = bags.rows
    common = (np.bincount(columns) > COMMON * len(bags))[columns]
    kept = offsets(common)[bounds]
    rare = sparse.csr_array((values[~common], columns[~common], bounds - kept), (len(bags), len(bags.vocabulary) + 1))
    return SparseRows(kept, columns[common], values[common]), SparseRows.of(rare.T.tocsr())


def _seatings(rows: SparseRows, squares: Floats, others: Bags, dtype: type) -> Iterator[tuple[slice, Seating]]:
    """Seat rows a few at a time, to be scored against `others`, in whose vocabulary they are."""
    seatings = list(spans(np.diff(rows.bounds), TABLE_LINES, WIDE))
    most = max((rows.bounds[seated.stop] - rows.bounds[seated.start] for seated in seatings), default=0)
    seating = Seating.empty(others, most, WIDE, dtype)
    for seated in seatings:
        members = np.arange(seated.start, seated.stop, dtype=np.int32)
        _seat(rows, squares, members, seating)
        yield seated, seating
        _unseat(rows, members, seating)


@kernel
def _seat(rows: SparseRows, squares: Floats, members: Ints, seating: Seating) -> None:
    table, lines, seated = seating
    used = 0
    for lane, row in enumerate(members):
        seated[lane] = squares[row] if squares[row] > 0 else 1.0  # an empty row must not give 0/0
        for entry in range(rows.bounds[row], rows.bounds[row + 1]):
            token = np.uint32(rows.columns[entry])
            fresh = lines[token] == 0
            used += fresh
            lines[token] += used * fresh
            table[np.uint32(lines[token]), lane] = rows.values[entry] if rows.values.size else 1.0


@kernel
def _unseat(rows: SparseRows, members: Ints, seating: Seating) -> None:
    table, lines, _ = seating
    used = 0
    for row in members:
        for entry in range(rows.bounds[row], rows.bounds[row + 1]):
            token = np.uint32(rows.columns[entry])
            used = max(used, lines[token])
            lines[token] = 0
    table.reshape(-1)[: (used + 1) * table.shape[1]] = 0


def _scorer(width: int) -> Any:
    """Make the function that scores one row against `width` seated ones."""

    @inlined
    def score(rows: SparseRows, row: int, square: float, seating: Seating, ratio: bool) -> Any:
        table, lines, seated = seating
        dot = like(load(table, 0, width), seated)
        start, stop = rows.bounds[row], rows.bounds[row + 1]
        if rows.values.size:
            for entry in range(np.uint64(start), np.uint64(stop)):
                line = load(table, lines[np.uint32(rows.columns[entry])] * width, width)
                dot = dot + like(line, seated) * rows.values[entry]
        else:
            while start < stop:
                count = load(table, 0, width)
                for entry in range(np.uint64(start), np.uint64(min(start + MOST_IN_A_BYTE, stop))):
                    count = count + load(table, lines[np.uint32(rows.columns[entry])] * width, width)
                dot, start = dot + like(count, seated), start + MOST_IN_A_BYTE
        return dot / (load(seated, 0, width) + square - dot) if ratio else dot

    return score


_score_wide, _score_narrow = _scorer(WIDE), _scorer(NARROW)


@kernel
def _score_rows(
    rows: SparseRows, squares: Floats, seating: Seating, ratio: bool, unit: float, out: Floats, column: int
) -> None:
    """Write scores from `column` on. Lanes past the seated rows land where the next seating will write."""
    spare, room = np.empty(WIDE, out.dtype), out.shape[1] - column
    for row in range(len(squares)):
        scores = like(_score_wide(rows, row, squares[row], seating, ratio) * unit, out)
        if room >= WIDE:
            store(out, row * out.shape[1] + column, scores)
        else:
            store(spare, 0, scores)
            for lane in range(room):
                out[row, column + lane] = spare[lane]


@kernel
def _add_indexed(queries: SparseRows, start: int, stop: int, index: SparseRows, fractions: Ints) -> None:
    """Add the indexed tokens' products, rounded up. No true score is over 1, so a sum may stop there."""
    for row in range(start, stop):
        for entry in range(queries.bounds[row], queries.bounds[row + 1]):
            token, weight = queries.columns[entry], queries.values[entry] * FRACTIONS
            for place in range(np.uint64(index.bounds[token]), np.uint64(index.bounds[token + 1])):
                cell = np.uint32(index.columns[place]), np.uint32(row - start)
                fractions[cell] = min(fractions[cell] + np.ceil(weight * index.values[place]), FRACTIONS)


@kernel
def _blend(scores: Floats, neighbours: SparseRows, own: float, mean: float, first: int, out: Floats) -> None:
    bounds, columns, shares = neighbours
    for row in range(len(out)):
        total = like(load(scores, (first + row) * WIDE, WIDE), out) * own
        for entry in range(np.uint64(bounds[first + row]), np.uint64(bounds[first + row + 1])):
            coming = columns[min(entry + np.uint64(AHEAD), np.uint64(len(columns) - 1))] * WIDE
            prefetch(scores, coming)
            prefetch(scores, coming + WIDE // 2)
            total = total + like(load(scores, columns[entry] * WIDE, WIDE), out) * (mean * shares[entry])
        store(out, row * WIDE, total)


@kernel
def _score_pairs(
    queries: SparseRows, query_squares: Floats, query_rows: Ints, rows: SparseRows, squares: Floats,
    neighbours: SparseRows, targets: Ints, ratio: bool, seating: Seating, own: Floats, means: Floats,
) -> None:  # fmt: skip
    """Seat each target with its neighbours once, for all the queries that are paired with it."""
    members, shares, scores = np.empty(NARROW, np.int32), np.zeros(NARROW), np.empty(NARROW)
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
                if min(tokens, len(seating.lines)) >= len(seating.table):
                    break
                _prefetch_row(rows, member)
                members[count], shares[count] = member, 0.0 if entry == itself else neighbours.values[entry]
                count, entry = count + 1, entry + 1
            _seat(rows, squares, members[:count], seating)
            for pair in range(start, stop):
                prefetch(queries.bounds, query_rows[min(pair + AHEAD, len(query_rows) - 1)])
                prefetch(query_squares, query_rows[min(pair + AHEAD, len(query_rows) - 1)])
                _prefetch_row(queries, query_rows[min(pair + AHEAD // 4, len(query_rows) - 1)])
                row = query_rows[pair]
                store(scores, 0, _score_narrow(queries, row, query_squares[row], seating, ratio))
                if first == itself:
                    own[pair] = scores[0]
                mean = 0.0
                for lane in range(count):
                    mean += scores[lane] * shares[lane]
                means[pair] += mean
            _unseat(rows, members[:count], seating)
        start = stop


@inlined
def _prefetch_row(rows: SparseRows, row: int) -> None:
    for line in range(3):
        prefetch(rows.columns, rows.bounds[row] + 16 * line)
