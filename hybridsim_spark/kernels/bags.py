"""Sets and sparse vectors of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from hybridsim_spark.arrays import Floats, Ints, distinct, offsets, positions_in


class SparseRows(NamedTuple):
    """A CSR matrix in the fixed types that kernels are compiled for. No `values` means all are 1."""

    bounds: Ints
    columns: Ints
    values: Floats

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "SparseRows":
        bounds = matrix.indptr.astype(np.int64, copy=False)
        return cls(bounds, matrix.indices.astype(np.int32, copy=False), matrix.data)


@dataclass(frozen=True)
class Bags:
    """Rows of weighted 64-bit tokens.

    Each block has a sorted vocabulary of its own, which its rows point into, so no vocabulary of
    the whole graph is ever built. A row's tokens are distinct and ascending.
    """

    vocabulary: Ints
    rows: SparseRows
    squares: Floats  # each row's x·x

    @classmethod
    def build(cls, bounds: Ints, tokens: Ints, weights: Floats | None, *, as_sets: bool = False) -> "Bags":
        """Add up the weights of repeated tokens and drop zeros. Without weights, each token counts 1."""
        columns, vocabulary = pd.factorize(tokens, sort=True)
        values = np.ones(len(tokens)) if weights is None else weights.astype(np.float64)
        matrix = sparse.csr_array((values, columns, bounds.copy()), (len(bounds) - 1, len(vocabulary)))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        rows = SparseRows.of(matrix)
        if as_sets:
            return cls(vocabulary, rows._replace(values=np.empty(0)), np.diff(rows.bounds).astype(np.float64))
        return cls(vocabulary, rows, matrix.power(2).sum(axis=1))

    @classmethod
    def concatenate(cls, parts: Sequence["Bags"]) -> "Bags":
        vocabulary = distinct(np.concatenate([part.vocabulary for part in parts]))
        rows = SparseRows(
            offsets(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.spelled_in(vocabulary).columns for part in parts]),
            np.concatenate([part.rows.values for part in parts]),
        )
        return cls(vocabulary, rows, np.concatenate([part.squares for part in parts]))

    def __len__(self) -> int:
        return len(self.squares)

    def __getitem__(self, chosen: Ints | slice) -> "Bags":
        bounds, columns, values = self.rows
        entries: Ints | slice
        if isinstance(chosen, slice):
            start, stop, _ = chosen.indices(len(self))
            entries, kept = slice(bounds[start], bounds[stop]), bounds[start : stop + 1] - bounds[start]
        else:
            lengths = bounds[chosen + 1] - bounds[chosen]
            kept = offsets(lengths)
            entries = np.repeat(bounds[chosen] - kept[:-1], lengths) + np.arange(kept[-1])
        rows = SparseRows(kept, columns[entries], values[entries] if len(values) else values)
        return Bags(self.vocabulary, rows, self.squares[chosen])

    def __reduce__(self) -> tuple[type, tuple[Ints, SparseRows, Floats]]:
        """Travel without the unused part of a vocabulary that is shared with a larger block."""
        small = self.compact() if len(self.rows.columns) < 4 * len(self.vocabulary) else self
        return Bags, (small.vocabulary, small.rows, small.squares)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.rows.bounds)

    @property
    def weighted(self) -> bool:
        return bool(self.rows.values.size)

    def compact(self) -> "Bags":
        columns, used = pd.factorize(self.rows.columns, sort=True)
        return Bags(self.vocabulary[used], self.rows._replace(columns=columns.astype(np.int32)), self.squares)

    def unit(self) -> "Bags":
        """Scale each row to length 1. An empty row stays empty."""
        values = self.rows.values / np.repeat(np.sqrt(self.squares), self.lengths)
        return replace(self, rows=self.rows._replace(values=values), squares=(self.lengths > 0) * 1.0)

    def spelled_in(self, vocabulary: Ints) -> SparseRows:
        """Point the rows into another vocabulary. Tokens that it lacks point one past its end."""
        columns = self.rows.columns
        if vocabulary is self.vocabulary:
            return self.rows
        if len(columns) < len(self.vocabulary):
            columns = positions_in(vocabulary, self.vocabulary[columns]).astype(np.int32)
        else:
            columns = positions_in(vocabulary, self.vocabulary).astype(np.int32)[columns]
        return self.rows._replace(columns=columns)

    def to_matrix(self, vocabulary: Ints) -> sparse.csr_array:
        """Return the weights with a column for each token of `vocabulary`, leaving out all others."""
        bounds, columns, values = self.spelled_in(vocabulary)
        return sparse.csr_array((values, columns, bounds), (len(self), len(vocabulary) + 1))[:, :-1]
