"""Scores that go through two rows column by column. Unless it lists pairs, each returns all (m, n)."""

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.jit import inlined, kernel, reassociating

CHUNK = 256  # right-hand rows at a time, transposed, so that the inner loop is SIMD and in cache
CANCELLED = 1e-4  # a difference under this share of its terms has lost four digits


@inlined
def power(x: float, p: float) -> float:
    """The general case costs twenty times as much as the common ones."""
    return x * x * x if p == 3 else (x * x) * (x * x) if p == 4 else x**p


@kernel
def dense_distances(left: Floats, right: Floats, p: float) -> Floats:
    """L_p distances, from the differences: expanding the square would lose large, close vectors."""
    out = np.zeros((len(left), len(right)))
    largest = np.empty(CHUNK)
    for start in range(0, len(right), CHUNK):
        chunk = right[start : start + CHUNK].T.copy()
        for row in range(len(left)):
            total = out[row, start : start + CHUNK]
            if p in (1.0, 2.0):
                for column in range(len(chunk)):
                    for i in range(len(total)):
                        gap = abs(left[row, column] - chunk[column, i])
                        total[i] += gap * gap if p == 2 else gap
                for i in range(len(total)):
                    total[i] = np.sqrt(total[i]) if p == 2 else total[i]
                continue
            largest[:] = 0
            for column in range(len(chunk)):
                for i in range(len(total)):
                    gap = abs(left[row, column] - chunk[column, i])
                    largest[i] = gap if gap > largest[i] else largest[i]
            for column in range(len(chunk) if p < np.inf else 0):
                for i in range(len(total)):
                    # Relative to the largest gap, so that a high power cannot overflow.
                    total[i] += power(abs(left[row, column] - chunk[column, i]) / (largest[i] + (largest[i] == 0)), p)
            for i in range(len(total)):
                total[i] = largest[i] * total[i] ** (1 / p) if p < np.inf else largest[i]
    return out


@kernel
def as_ratios(dots: Floats, left_squares: Floats, right_squares: Floats) -> None:
    """Turn x·y into x·y / (x·x + y·y − x·y), or 0 for two empty rows."""
    for row in range(len(left_squares)):
        for other in range(len(right_squares)):
            union = left_squares[row] + right_squares[other] - dots[row, other]
            dots[row, other] = dots[row, other] / union if union > 0 else 0.0


@kernel
def as_distances(shared: Floats, left_totals: Floats, right_totals: Floats, root: bool) -> int:
    """Turn s into a + b − 2 s, or its root; or into −1 where the subtraction loses too many digits. Count those."""
    lost = 0
    for row in range(len(left_totals)):
        for other in range(len(right_totals)):
            both = left_totals[row] + right_totals[other]
            rest = both - 2 * shared[row, other]
            shared[row, other] = (np.sqrt(rest) if root else rest) if rest >= CANCELLED * both else -1.0
            lost += not rest >= CANCELLED * both
    return lost


@inlined
def _gaps(left: SparseRows, row: int, right: SparseRows, other: int, p: float, scale: float) -> float:
    """The sum of (|x − y| / scale)^p over two sparse rows, or their largest gap if p is infinite."""
    i, j, total = left.bounds[row], right.bounds[other], 0.0
    while i < left.bounds[row + 1] or j < right.bounds[other + 1]:
        a = left.columns[i] if i < left.bounds[row + 1] else 2**31
        b = right.columns[j] if j < right.bounds[other + 1] else 2**31
        gap = abs((left.values[i] if a <= b else 0.0) - (right.values[j] if b <= a else 0.0))
        i, j = i + (a <= b), j + (b <= a)
        if p == np.inf:
            total = max(total, gap)
        else:
            total += gap if p == 1 else gap * gap if p == 2 else power(gap / scale, p)
    return total


@inlined
def sparse_distance(left: SparseRows, row: int, right: SparseRows, other: int, p: float) -> float:
    simple = p in (1.0, 2.0, np.inf)
    found = _gaps(left, row, right, other, p if simple else np.inf, 1.0)
    if not simple and found > 0:
        found *= _gaps(left, row, right, other, p, found) ** (1 / p)
    return np.sqrt(found) if p == 2 else found


@kernel
def sparse_distances(left: SparseRows, right: SparseRows, p: float) -> Floats:
    """L_p distances of rows whose columns ascend in one vocabulary."""
    out = np.empty((len(left.bounds) - 1, len(right.bounds) - 1))
    for row in range(out.shape[0]):
        for other in range(out.shape[1]):
            out[row, other] = sparse_distance(left, row, right, other, p)
    return out


@kernel
def weighted_matches(left: Ints, worth: Floats, right: Ints) -> Floats:
    """Add up the left row's `worth` over the columns in which the codes are equal."""
    out = np.zeros((len(left), len(right)))
    columns = right.T.copy()
    for row in range(len(left)):
        for column in range(len(columns)):
            code, value = left[row, column], worth[row, column]
            for other in range(len(right)):
                out[row, other] += value if columns[column, other] == code else 0.0
    return out


@kernel
def nearness(left: Floats, right: Floats) -> Floats:
    """1 / (1 + the root mean square gap) over the columns where neither is NaN; 0 if there is none."""
    out = np.zeros((len(left), len(right)))
    columns, shared = right.T.copy(), np.empty(len(right))
    for row in range(len(left)):
        shared[:] = 0
        for column in range(len(columns)):
            for other in range(len(right)):
                square = (left[row, column] - columns[column, other]) ** 2
                out[row, other] += square if square >= 0 else 0.0
                shared[other] += square >= 0
        for other in range(len(right)):
            out[row, other] = 1 / (1 + np.sqrt(out[row, other] / shared[other])) if shared[other] else 0.0
    return out


@reassociating
def pair_means(
    queries: Floats, query_rows: Ints, rows: Floats, shares: SparseRows, targets: Ints, ratio: bool
) -> Floats:
    """Return listed pairs' Euclidean distances, or Tanimoto ratios, and the means over the targets' neighbours."""
    out = np.zeros((2, len(targets)))
    for pair in range(len(targets)):
        query, first = queries[query_rows[pair]], shares.bounds[targets[pair]]
        for arc in range(first - 1, shares.bounds[targets[pair] + 1]):
            other, gaps, dot = rows[targets[pair] if arc < first else shares.columns[arc]], 0.0, 0.0
            for i in range(len(query)):
                gaps += (query[i] - other[i]) ** 2
                dot += query[i] * other[i]
            score = np.sqrt(gaps) if not ratio else dot / (gaps + dot) if gaps + dot > 0 else 0.0
            out[int(arc >= first), pair] += score if arc < first else shares.values[arc] * score
    return out
