"""Scores of listed pairs: of left[left_rows[i]] with right[right_rows[i]], for each i."""

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.columnwise import power, sparse_distance
from hybridsim_spark.kernels.jit import kernel, reassociating


@reassociating
def dense_distances(left: Floats, left_rows: Ints, right: Floats, right_rows: Ints, p: float) -> Floats:
    out = np.empty(len(left_rows))
    for pair in range(len(out)):
        x, y, total, largest = left[left_rows[pair]], right[right_rows[pair]], 0.0, 0.0
        if p == 1:
            for i in range(len(x)):
                total += abs(x[i] - y[i])
            out[pair] = total
        elif p == 2:
            for i in range(len(x)):
                total += (x[i] - y[i]) ** 2
            out[pair] = np.sqrt(total)
        else:
            for i in range(len(x)):
                largest = max(largest, abs(x[i] - y[i]))
            for i in range(len(x) if p < np.inf and largest > 0 else 0):
                total += power(abs(x[i] - y[i]) / largest, p)
            out[pair] = largest * total ** (1 / p)
    return out


@kernel
def sparse_distances(left: SparseRows, left_rows: Ints, right: SparseRows, right_rows: Ints, p: float) -> Floats:
    out = np.empty(len(left_rows))
    for pair in range(len(out)):
        out[pair] = sparse_distance(left, left_rows[pair], right, right_rows[pair], p)
    return out


@kernel
def weighted_matches(left: Ints, worth: Floats, left_rows: Ints, right: Ints, right_rows: Ints) -> Floats:
    out = np.zeros(len(left_rows))
    for pair in range(len(out)):
        row, other = left_rows[pair], right_rows[pair]
        for column in range(left.shape[1]):
            out[pair] += worth[row, column] if left[row, column] == right[other, column] else 0.0
    return out


@kernel
def nearness(left: Floats, left_rows: Ints, right: Floats, right_rows: Ints) -> Floats:
    out = np.empty(len(left_rows))
    for pair in range(len(out)):
        total, shared = 0.0, 0
        for column in range(left.shape[1]):
            square = (left[left_rows[pair], column] - right[right_rows[pair], column]) ** 2
            total += square if square >= 0 else 0.0
            shared += square >= 0
        out[pair] = 1 / (1 + np.sqrt(total / shared)) if shared else 0.0
    return out
