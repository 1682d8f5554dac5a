"""Sets and sparse vectors of tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, frozen, offsets, owners
from hybridsim_spark.kernels.gather import copy_rows


class SparseRows(NamedTuple):
    """A CSR matrix in the fixed types that kernels are compiled for. No `values` means all are 1."""

    bounds: Ints
    columns: Ints
    values: np.ndarray

    @classmethod
    def build(cls, bounds: Ints, columns: Ints, values: Floats | None = None) -> "SparseRows":
        weights = np.empty(0) if values is None else values
        return cls(frozen(bounds, np.int64), frozen(columns, np.int32), frozen(weights, np.float64))

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "SparseRows":
        return cls.build(matrix.indptr, matrix.indices, matrix.data)


@dataclass(frozen=True)
class Bags:
    """Rows of distinct tokens, which are numbered from 0 up to `width`, with weights or without."""

    rows: SparseRows
    width: int

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Bags":
        return cls(SparseRows.of(matrix), matrix.shape[1])

    def __len__(self) -> int:
        return len(self.rows.bounds) - 1

    def __getitem__(self, chosen: Ints | slice) -> "Bags":
        bounds, *entries = self.rows
        if isinstance(chosen, slice):
            start, stop, _ = chosen.indices(len(self))
            views: list[Any] = [values[bounds[start] : bounds[stop]] for values in entries]
            return Bags(SparseRows.build(bounds[start : stop + 1] - bounds[start], *views), self.width)
        kept = offsets(bounds[chosen + 1] - bounds[chosen])
        copies = [np.empty(kept[-1], values.dtype) for values in entries[: 1 + self.weighted]]
        for values, copy in zip(entries, copies, strict=False):
            copy_rows(bounds, values, chosen.astype(np.int64), kept, copy, np.arange(len(chosen)))
        return Bags(SparseRows.build(kept, *copies), self.width)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.rows.bounds)

    @property
    def weighted(self) -> bool:
        return bool(self.rows.values.size)

    @cached_property
    def squares(self) -> Floats:
        """Each row's x·x."""
        if not self.weighted:
            return self.lengths.astype(np.float64)
        return np.bincount(owners(self.rows.bounds), self.rows.values**2, len(self)).astype(np.float64, copy=False)

    def matrix(self) -> sparse.csr_array:
        bounds, columns, values = self.rows
        entries = values if self.weighted else np.ones(len(columns)), columns, bounds.astype(np.int32)
        return sparse.csr_array(entries, (len(self), self.width))
