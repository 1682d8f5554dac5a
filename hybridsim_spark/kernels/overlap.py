"""Scores of sparse rows from their inner products, many at once.

A few rows are loaded, one to a SIMD lane, into a table with a line for each token that they hold.
Adding up the lines of another row's tokens then gives its inner product with all of them. The cost
does not depend on how common the tokens are, as it would with an inverted index.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints, spans
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel
from hybridsim_spark.kernels.lanes import WIDTH, aligned_zeros, capped, like, load, prefetch, store
from hybridsim_spark.kernels.tiling import STRIP_ROWS, Tiling

NARROW = 16  # lanes for one vertex and its neighbours
TABLE_LINES = 1 << 17  # long rows are loaded fewer at a time, to bound the table
MOST_IN_A_BYTE = 255
AHEAD = 16  # how far ahead random reads are announced

# The kinds of score: x·y; x·y / (x·x + y·y − x·y), which is 0 for empty rows; and Σ min(xᵢ, yᵢ) of positive weights.
PRODUCT, RATIO, INTERSECTION = range(3)


class LaneTable(NamedTuple):
    table: Any  # (lines, lanes): weights, or for sets a byte that is 0 or 1. Line 0 stays empty.
    lines: Ints  # each token's line
    squares: Floats  # each lane's x·x

    @classmethod
    def empty(cls, one: Bags, other: Bags, tokens: int, lanes: int, dtype: type) -> "LaneTable":
        """Make room for that many tokens of the two blocks."""
        known, weighted = max(one.width, other.width), one.weighted or other.weighted
        table = aligned_zeros(min(tokens, known) + 1, lanes, dtype if weighted else np.uint8)
        return cls(table, np.zeros(known, np.int32), np.ones(lanes, dtype))


def matrix(left: Bags, right: Bags, kind: int) -> Floats:
    """Score all (m, n) pairs."""
    scores, chunks = np.empty((len(left), len(right))), list(spans(right.lengths, TABLE_LINES, WIDTH))
    for chunk, table in zip(chunks, _tables(right, chunks, left, np.float64), strict=True):
        _score_rows(left.rows, left.squares, 0, table, kind, scores, chunk.start)
    return scores


def ratio_strips(queries: Bags, targets: Bags, tiling: Tiling, dtype: type) -> Iterator[Floats]:
    """Yield the ratios of all pairs. Each strip reuses the memory of the one before."""
    out = aligned_zeros(STRIP_ROWS, WIDTH, dtype)
    tables = _tables(queries, [chunk for chunk, _ in tiling.chunks()], targets, dtype)
    for (_, strips), table in zip(tiling.chunks(), tables, strict=True):
        for span in strips:
            _score_rows(targets.rows, targets.squares, span.start, table, RATIO, out[: span.stop - span.start], 0)
            yield out[: span.stop - span.start]


def pair_means(queries: Bags, query_rows: Ints, content: Bags, shares: SparseRows, targets: Ints) -> Floats:
    """For pairs that are sorted by target, return their ratios and the means over the targets' neighbours."""
    room = LaneTable.empty(queries, content, max(TABLE_LINES, content.lengths.max(initial=0)), NARROW, np.float64)
    return _score_pairs(queries.rows, queries.squares, query_rows, content.rows, content.squares, shares, targets, room)


def _tables(bags: Bags, chunks: list[slice], others: Bags, dtype: type) -> Iterator[LaneTable]:
    """Load each chunk of rows in turn, to be scored against `others`."""
    most = max((bags.rows.bounds[chunk.stop] - bags.rows.bounds[chunk.start] for chunk in chunks), default=0)
    table = LaneTable.empty(bags, others, most, WIDTH, dtype)
    for chunk in chunks:
        members = np.arange(chunk.start, chunk.stop, dtype=np.int32)
        load_rows(bags.rows, bags.squares, members, table)
        yield table
        clear_rows(bags.rows, members, table)


@kernel
def load_rows(rows: SparseRows, squares: Floats, members: Ints, loaded: LaneTable) -> None:
    table, lines, lane_squares = loaded
    used = 0
    for lane, row in enumerate(members):
        lane_squares[lane] = squares[row] if squares[row] > 0 else 1.0  # an empty row must not give 0/0
        for entry in range(rows.bounds[row], rows.bounds[row + 1]):
            token = np.uint32(rows.columns[entry])
            fresh = lines[token] == 0
            used += fresh
            lines[token] += used * fresh
            table[np.uint32(lines[token]), lane] = rows.values[entry] if rows.values.size else 1.0


@kernel
def clear_rows(rows: SparseRows, members: Ints, loaded: LaneTable) -> None:
    table, lines, _ = loaded
    used = 0
    for row in members:
        for entry in range(rows.bounds[row], rows.bounds[row + 1]):
            token = np.uint32(rows.columns[entry])
            used = max(used, lines[token])
            lines[token] = 0
    table.reshape(-1)[: (used + 1) * table.shape[1]] = 0


def _scorer(width: int) -> Any:
    """Make the function that scores one row against `width` loaded ones."""

    @inlined
    def score(rows: SparseRows, row: int, square: float, loaded: LaneTable, kind: int) -> Any:
        table, lines, lane_squares = loaded
        dot = like(load(table, 0, width), lane_squares)
        start, stop = rows.bounds[row], rows.bounds[row + 1]
        if rows.values.size:
            for entry in range(np.uint64(start), np.uint64(stop)):
                line = like(load(table, lines[np.uint32(rows.columns[entry])] * width, width), lane_squares)
                if kind == INTERSECTION:
                    dot = dot + capped(line, rows.values[entry])
                else:
                    dot = dot + line * rows.values[entry]
        else:
            while start < stop:
                count = load(table, 0, width)
                for entry in range(np.uint64(start), np.uint64(min(start + MOST_IN_A_BYTE, stop))):
                    count = count + load(table, lines[np.uint32(rows.columns[entry])] * width, width)
                dot, start = dot + like(count, lane_squares), start + MOST_IN_A_BYTE
        return dot / (load(lane_squares, 0, width) + square - dot) if kind == RATIO else dot

    return score


_score_wide, _score_narrow = _scorer(WIDTH), _scorer(NARROW)


@kernel
def _score_rows(
    rows: SparseRows, squares: Floats, first: int, loaded: LaneTable, kind: int, out: Floats, column: int
) -> None:
    """Score the rows from `first` on, into `out` from `column` on. Spare lanes land where the next chunk will write."""
    spare, room = np.empty(WIDTH, out.dtype), out.shape[1] - column
    for row in range(len(out)):
        scores = _score_wide(rows, first + row, squares[first + row], loaded, kind)
        if room >= WIDTH:
            store(out, row * out.shape[1] + column, scores)
        else:
            store(spare, 0, scores)
            for lane in range(room):
                out[row, column + lane] = spare[lane]


@kernel
def _score_pairs(
    queries: SparseRows,
    query_squares: Floats,
    query_rows: Ints,
    rows: SparseRows,
    squares: Floats,
    neighbours: SparseRows,
    targets: Ints,
    loaded: LaneTable,
) -> Floats:
    """Load each target with its neighbours once, for all the queries that are paired with it."""
    members, shares, scores = np.empty(NARROW, np.int32), np.zeros(NARROW), np.empty(NARROW)
    out, start = np.zeros((2, len(targets))), 0
    while start < len(targets):
        target, stop = targets[start], start
        while stop < len(targets) and targets[stop] == target:
            stop += 1
        itself = neighbours.bounds[target] - 1  # the target takes the lane before its first neighbour
        entry = itself
        while entry < neighbours.bounds[target + 1]:
            first, count, tokens = entry, 0, 0
            while count < NARROW and entry < neighbours.bounds[target + 1]:
                member = target if entry == itself else neighbours.columns[entry]
                tokens += rows.bounds[member + 1] - rows.bounds[member]
                if min(tokens, len(loaded.lines)) >= len(loaded.table):
                    break
                _prefetch_row(rows, member)
                members[count], shares[count] = member, 0.0 if entry == itself else neighbours.values[entry]
                count, entry = count + 1, entry + 1
            load_rows(rows, squares, members[:count], loaded)
            for pair in range(start, stop):
                prefetch(queries.bounds, query_rows[min(pair + AHEAD, len(query_rows) - 1)])
                prefetch(query_squares, query_rows[min(pair + AHEAD, len(query_rows) - 1)])
                _prefetch_row(queries, query_rows[min(pair + AHEAD // 4, len(query_rows) - 1)])
                row = query_rows[pair]
                store(scores, 0, _score_narrow(queries, row, query_squares[row], loaded, RATIO))
                if first == itself:
                    out[0, pair] = scores[0]
                mean = 0.0
                for lane in range(count):
                    mean += scores[lane] * shares[lane]
                out[1, pair] += mean
            clear_rows(rows, members[:count], loaded)
        start = stop
    return out


@inlined
def _prefetch_row(rows: SparseRows, row: int) -> None:
    for line in range(3):
        prefetch(rows.columns, rows.bounds[row] + 16 * line)
