"""Inner products of dense or sparse rows: all pairs in strips, and listed pairs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel, reassociating
from hybridsim_spark.kernels.lanes import WIDTH, aligned_zeros, load, prefetch, store
from hybridsim_spark.kernels.tiling import STRIP_ROWS, Tiling

Matrix = Any  # a row for each vertex: a NumPy array or a SciPy CSR array

COMMON = 1 / 48  # a token in this share of the queries costs as much in the index as in the table
AHEAD = 8  # how far ahead random reads are announced


def strips(queries: Matrix, targets: Matrix, tiling: Tiling, dtype: type) -> Iterator[Floats]:
    """Yield the products of all pairs. Each strip reuses the memory of the one before."""
    out = aligned_zeros(STRIP_ROWS, tiling.width, dtype)
    return (_sparse_strips if sparse.issparse(queries) else _dense_strips)(queries, targets, tiling, out)


def summed(weights: Sequence[float], sources: Sequence[Iterator[Floats]]) -> Iterator[Floats]:
    """Yield the weighted sums of several sources' strips, which are overwritten."""
    for first, *others in zip(*sources, strict=True):
        scale = weights[0]
        for weight, other in zip(weights[1:], others, strict=True):
            _add(first, first.dtype.type(scale), other, first.dtype.type(weight))
            scale = 1
        if scale != 1:
            first *= scale
        yield first


@kernel
def _add(first: Floats, scale: float, other: Floats, weight: float) -> None:
    for start in range(0, first.size, WIDTH):
        store(first, start, load(first, start, WIDTH) * scale + load(other, start, WIDTH) * weight)


def _dense_strips(queries: Floats, targets: Floats, tiling: Tiling, out: Floats) -> Iterator[Floats]:
    targets, asked = targets.astype(out.dtype, copy=False), np.zeros((tiling.width, queries.shape[1]), out.dtype)
    for chunk, spans in tiling.chunks():
        asked[: chunk.stop - chunk.start] = queries[chunk]
        for span in spans:
            yield np.matmul(targets[span], asked.T, out=out[: span.stop - span.start])


def _sparse_strips(queries: Matrix, targets: Matrix, tiling: Tiling, out: Floats) -> Iterator[Floats]:
    """The queries' common tokens go in a table with a SIMD lane for each query, and rare ones to an inverted index.

    The table costs the same however many queries hold a token, and the index nothing for those that do not.
    """
    holders = np.bincount(queries.indices, minlength=targets.shape[1])
    common = holders > max(1, COMMON * queries.shape[0])
    lines = np.where(common, np.cumsum(common), np.where(holders, 0, -1)).astype(np.int32)
    asked, (tabled, postings) = SparseRows.of(queries), _split(SparseRows.of(targets), lines, out[0])
    table = aligned_zeros(int(common.sum()) + 1, WIDTH, out.dtype.type)
    for chunk, spans in tiling.chunks():
        cursors, weights = _load_queries(asked, chunk.start, chunk.stop, lines, table, postings, spans[0].start)
        for span in spans:
            strip = out[: span.stop - span.start]
            _multiply(tabled, table, postings, cursors, weights, span.start, strip)
            yield strip


@kernel
def _split(rows: SparseRows, lines: Ints, like: Floats) -> tuple[SparseRows, SparseRows]:
    """Return the rows with the lines of their common tokens, and the postings of the tokens whose line is 0."""
    starts, common = np.zeros(len(lines) + 2, np.int64), 0
    for token in rows.columns:
        starts[token + 2] += lines[token] == 0
        common += lines[token] > 0
    starts = np.cumsum(starts)
    postings = SparseRows(starts[:-1], np.empty(starts[-1], np.int32), np.empty(starts[-1], like.dtype))
    tabled = SparseRows(np.zeros(len(rows.bounds), np.int64), np.empty(common, np.int32), np.empty(common, like.dtype))
    used = 0
    for row in range(len(rows.bounds) - 1):
        for entry in range(rows.bounds[row], rows.bounds[row + 1]):
            token = rows.columns[entry]
            if lines[token] > 0:
                tabled.columns[used], tabled.values[used] = lines[token], rows.values[entry]
                used += 1
            elif lines[token] == 0:
                place = starts[token + 1]
                postings.columns[place], postings.values[place] = row, rows.values[entry]
                starts[token + 1] += 1
        tabled.bounds[row + 1] = used
    return tabled, postings


@kernel
def _load_queries(
    queries: SparseRows, start: int, stop: int, lines: Ints, table: Floats, postings: SparseRows, first: int
) -> tuple[Ints, Floats]:
    """Fill the table. Return a cursor (place, end, lane, next row) and a weight for each rare token of each query."""
    table[:] = 0
    most = queries.bounds[stop] - queries.bounds[start]
    cursors, weights, used = np.empty((most, 4), np.int32), np.empty(most, table.dtype), 0
    for row in range(start, stop):
        for entry in range(queries.bounds[row], queries.bounds[row + 1]):
            token = queries.columns[entry]
            if lines[token] > 0:
                table[lines[token], row - start] = queries.values[entry]
                continue
            place, end = postings.bounds[token], postings.bounds[token + 1]
            if first:
                place += np.searchsorted(postings.columns[place:end], first)
            if place < end:
                cursors[used, 0], cursors[used, 1], cursors[used, 2] = place, end, row - start
                cursors[used, 3], weights[used] = postings.columns[place], queries.values[entry]
                used += 1
    return cursors[:used], weights[:used]


@kernel
def _multiply(
    tabled: SparseRows, table: Floats, postings: SparseRows, cursors: Ints, weights: Floats, first: int, out: Floats
) -> None:
    bounds, lines, values = tabled
    for row in range(len(out)):
        total = load(table, 0, WIDTH)
        for entry in range(np.uint64(bounds[first + row]), np.uint64(bounds[first + row + 1])):
            total = total + load(table, lines[entry] * WIDTH, WIDTH) * values[entry]
        store(out, row * WIDTH, total)

    rows, values, flat, stop = postings.columns, postings.values, out.reshape(-1), first + len(out)
    due, count = np.empty(len(cursors) + 1, np.int32), 0
    for i in range(len(cursors)):  # with no branch, as most have nothing in this strip
        due[count] = i
        count += cursors[i, 3] < stop
    for j in range(count):
        coming = cursors[due[min(j + AHEAD, count - 1)], 0]
        prefetch(rows, coming)
        prefetch(values, coming)
        i = due[j]
        place, end, origin, weight = cursors[i, 0], cursors[i, 1], cursors[i, 2] - first * WIDTH, weights[i]
        while place < end and rows[np.uint32(place)] < stop:
            flat[np.uint64(origin + rows[np.uint32(place)] * WIDTH)] += weight * values[np.uint32(place)]
            place += 1
        cursors[i, 0], cursors[i, 3] = place, rows[place] if place < end else 2**31 - 1


@kernel
def sparse_pair_means(
    queries: SparseRows, query_rows: Ints, rows: SparseRows, shares: SparseRows, targets: Ints, width: int
) -> Floats:
    """For pairs that are sorted by target, return q·t and q·(the mean of t's neighbours), as (2, pairs)."""
    out, spread = np.empty((2, len(targets))), np.zeros((width, 2))
    start = 0
    while start < len(targets):
        target, stop = targets[start], start
        for entry in range(rows.bounds[target], rows.bounds[target + 1]):
            spread[np.uint32(rows.columns[entry]), 0] = rows.values[entry]
        for arc in range(shares.bounds[target], shares.bounds[target + 1]):
            prefetch(rows.bounds, shares.columns[min(arc + 2 * AHEAD, len(shares.columns) - 1)])
            _prefetch_row(rows, shares.columns[min(arc + AHEAD // 2, len(shares.columns) - 1)])
            other = shares.columns[arc]
            for entry in range(np.uint64(rows.bounds[other]), np.uint64(rows.bounds[other + 1])):
                spread[np.uint32(rows.columns[entry]), 1] += shares.values[arc] * rows.values[entry]
        while stop < len(targets) and targets[stop] == target:
            prefetch(queries.bounds, query_rows[min(stop + 2 * AHEAD, len(targets) - 1)])
            _prefetch_row(queries, query_rows[min(stop + AHEAD // 2, len(targets) - 1)])
            own = mean = 0.0
            for entry in range(
                np.uint64(queries.bounds[query_rows[stop]]), np.uint64(queries.bounds[query_rows[stop] + 1])
            ):
                own += queries.values[entry] * spread[np.uint32(queries.columns[entry]), 0]
                mean += queries.values[entry] * spread[np.uint32(queries.columns[entry]), 1]
            out[0, stop], out[1, stop] = own, mean
            stop += 1
        for arc in range(shares.bounds[target] - 1, shares.bounds[target + 1]):
            other = target if arc < shares.bounds[target] else shares.columns[arc]
            for entry in range(np.uint64(rows.bounds[other]), np.uint64(rows.bounds[other + 1])):
                spread[np.uint32(rows.columns[entry]), 0] = spread[np.uint32(rows.columns[entry]), 1] = 0.0
        start = stop
    return out


def sparse_means(rows: Matrix, shares: Matrix) -> Matrix:
    """shares @ rows, with each row's columns in the order that they were met. SciPy takes six times as long."""
    most = int(np.diff(rows.indptr)[shares.indices].sum())
    bounds, columns, values = np.zeros(shares.shape[0] + 1, np.int32), np.empty(most, np.int32), np.zeros(most)
    _add_rows(SparseRows.of(rows), SparseRows.of(shares), np.zeros(rows.shape[1], np.int32), bounds, columns, values)
    means = sparse.csr_array((shares.shape[0], rows.shape[1]))
    means.indptr, means.indices, means.data = bounds, columns[: bounds[-1]], values[: bounds[-1]]  # with no copy
    return means


@kernel
def _add_rows(rows: SparseRows, shares: SparseRows, ends: Ints, bounds: Ints, columns: Ints, values: Floats) -> None:
    """Gustavson's algorithm, without branches. `ends` has one more than the place where each token was last put."""
    used = 0
    for row in range(len(bounds) - 1):
        first = used
        for arc in range(shares.bounds[row], shares.bounds[row + 1]):
            prefetch(rows.bounds, shares.columns[min(arc + 2 * AHEAD, len(shares.columns) - 1)])
            _prefetch_row(rows, shares.columns[min(arc + AHEAD // 2, len(shares.columns) - 1)])
            other, share = shares.columns[arc], shares.values[arc]
            for entry in range(np.uint64(rows.bounds[other]), np.uint64(rows.bounds[other + 1])):
                token = np.uint32(rows.columns[entry])
                fresh = ends[token] <= first
                used += fresh
                end = max(ends[token], used * fresh)
                ends[token], columns[np.uint32(end - 1)] = end, token
                values[np.uint32(end - 1)] += share * rows.values[entry]
        bounds[row + 1] = used


@inlined
def _prefetch_row(rows: SparseRows, row: int) -> None:
    for line in range(3):
        prefetch(rows.columns, rows.bounds[row] + 16 * line)
        prefetch(rows.values, rows.bounds[row] + 16 * line)
        prefetch(rows.values, rows.bounds[row] + 16 * line + 8)


@kernel
def scale_rows(rows: Floats, scales: Floats, out: Floats) -> None:
    """NumPy takes several times as long where the types differ."""
    for row in range(len(rows)):
        for i in range(rows.shape[1]):
            out[row, i] = rows[row, i] * scales[row]


@kernel
def dense_means(rows: Floats, scales: Floats, shares: SparseRows) -> Floats:
    """Average rows that are each multiplied by a scale, in float64."""
    means = np.empty((len(shares.bounds) - 1, rows.shape[1]))
    for target in range(len(means)):
        _average(rows, scales, shares, target, means[target])
    return means


@inlined
def _average(rows: Floats, scales: Floats, shares: SparseRows, target: int, mean: Floats) -> None:
    for i in range(len(mean)):
        mean[i] = 0.0
    for arc in range(shares.bounds[target], shares.bounds[target + 1]):
        coming = shares.columns[min(arc + 1, len(shares.columns) - 1)] * np.int64(len(mean))
        for i in range(0, len(mean), 16):
            prefetch(rows, coming + i)
        other, share = rows[shares.columns[arc]], shares.values[arc] * scales[shares.columns[arc]]
        for i in range(len(mean)):
            mean[i] += share * other[i]


@reassociating
def dense_pair_means(
    queries: Floats,
    query_scales: Floats,
    query_rows: Ints,
    rows: Floats,
    scales: Floats,
    shares: SparseRows,
    targets: Ints,
) -> Floats:
    """Like `sparse_pair_means`, in float64, for rows that are each multiplied by a scale."""
    width = rows.shape[1]
    out, own, mean = np.empty((2, len(targets))), np.empty(width), np.empty(width)
    for pair in range(len(targets)):
        target, query = targets[pair], queries[query_rows[pair]]
        if pair == 0 or target != targets[pair - 1]:
            for i in range(width):
                own[i] = rows[target, i]
            _average(rows, scales, shares, target, mean)
        coming = query_rows[min(pair + 2, len(targets) - 1)] * width
        for i in range(0, width, 16):
            prefetch(queries, coming + i)
        with_own = with_mean = 0.0
        for i in range(width):
            with_own += query[i] * own[i]
            with_mean += query[i] * mean[i]
        scale = query_scales[query_rows[pair]]
        out[0, pair], out[1, pair] = with_own * (scale * scales[target]), with_mean * scale
    return out
