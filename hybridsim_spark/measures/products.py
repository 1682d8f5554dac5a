"""Scorers built on inner products, and their hashes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hybridsim_spark.arrays import Floats, Ints
from hybridsim_spark.kernels import columnwise, hashing, overlap
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.shortlists import WIDTH
from hybridsim_spark.measures.scorer import Blend, Neighbourhoods, Scorer, Strip

ROUNDING = 2.0**-24  # the relative error of one float32 operation


class MinHash:
    of_tokens = True

    def agreement(self, score: float) -> float:
        return min(score, 1.0)

    def fewest_rows(self, vertices: int) -> int:
        return 2

    def keys(self, content: Bags, bands: int, rows: int, seed: int) -> tuple[Ints, Ints]:
        filled = np.flatnonzero(content.lengths)
        return filled, hashing.min_hash_keys(content, bands, rows, seed)[filled]


@dataclass(frozen=True)
class Hyperplanes:
    of_tokens: bool

    def agreement(self, score: float) -> float:
        return 1 - math.acos(max(-1.0, min(score, 1.0))) / math.pi

    def fewest_rows(self, vertices: int) -> int:
        """A plane parts unrelated vectors only half the time, so it takes log n planes to get small buckets."""
        return max(2, round(math.log2(vertices / 32)))

    def keys(self, content: Bags | Floats, bands: int, rows: int, seed: int) -> tuple[Ints, Ints]:
        filled = np.flatnonzero(content.lengths if isinstance(content, Bags) else content.any(axis=1))
        return filled, hashing.hyperplane_keys(content, bands, rows, seed)[filled]


class SparseProduct(Scorer):
    """x·y of bags, or with `ratio`, x·y / (x·x + y·y − x·y).

    `narrow` allows float32 strips. It is for weights from 0 to 1, where nothing cancels or overflows.
    """

    best = 1.0

    def __init__(self, tokens: float, *, ratio: bool, narrow: bool, hasher: MinHash | Hyperplanes | None) -> None:
        self.ratio, self.hasher = ratio, hasher
        self.strip_type = np.float32 if narrow else np.float64
        self.nanoseconds = (1.2 + tokens / 40) * (1 if narrow else 3)
        self.scratch = WIDTH * (2 if narrow else 8)

    def matrix(self, left: Bags, right: Bags) -> Floats:
        return overlap.matrix(left, right, self.ratio)

    def pair_means(
        self, queries: Bags, query_rows: Ints, targets: Neighbourhoods, target_rows: Ints
    ) -> tuple[Floats, Floats]:
        shares = SparseRows.of(targets.shares)
        return overlap.pair_means(queries, query_rows, targets.content, shares, target_rows, self.ratio)

    def strips(self, queries: Neighbourhoods, targets: Neighbourhoods, blend: Blend) -> Iterator[Strip]:
        shares, weights = SparseRows.of(targets.shares), (blend.content, blend.forward)
        strips = overlap.blended_strips(queries.own, targets.content, shares, weights, self.ratio, self.strip_type)
        return map(Strip._make, strips)

    def strip_error(self, targets: Neighbourhoods) -> tuple[float, float]:
        if self.strip_type is np.float64:
            return 0.0, 0.0
        additions = targets.content.lengths.max(initial=0) + np.diff(targets.shares.indptr).max(initial=0)
        return math.expm1(2 * (additions + 8) * ROUNDING), 0.0


class DenseProduct(Scorer):
    """x·y of vectors no longer than 1. With M the neighbourhood means, a whole score is one BLAS product."""

    best = 1.0
    linear = True
    scratch = 0
    strip_type = np.float32
    hasher = Hyperplanes(of_tokens=False)
    TILE = (2048, 8 * WIDTH)

    def __init__(self, width: int) -> None:
        self.nanoseconds = 1 + width / 30

    def matrix(self, left: Floats, right: Floats) -> Floats:
        return left @ right.T

    def pair_means(
        self, queries: Floats, query_rows: Ints, targets: Neighbourhoods, target_rows: Ints
    ) -> tuple[Floats, Floats]:
        def dots(rows: Ints) -> Floats:
            return columnwise.dense_pair_dots(
                queries, query_rows.astype(np.int64), targets.content, rows.astype(np.int64)
            )

        # A linear neighbourhood is its one mean row.
        return dots(target_rows), dots(targets.shares.indices[target_rows]) if targets.shares.nnz else np.zeros(
            len(target_rows)
        )

    def strips(self, queries: Neighbourhoods, targets: Neighbourhoods, blend: Blend) -> Iterator[Strip]:
        # score = x_q · (a x_t + b m_t) + c m_q · x_t
        left = [(blend.content * targets.own).astype(np.float32)]
        left[0] += blend.forward * (targets.shares @ targets.content)
        right = [queries.own]
        if blend.backward:
            left.append(targets.own)
            right.append(blend.backward * (queries.shares @ queries.content))
        stacked = np.hstack(left, dtype=np.float32)
        height, width = self.TILE
        for start in range(0, len(queries), width):
            chunk = slice(start, min(start + width, len(queries)))
            asked = np.hstack([part[chunk] for part in right], dtype=np.float32)
            asked = np.pad(asked, ((0, -len(asked) % WIDTH), (0, 0)))
            for first in range(0, len(targets), height):
                yield Strip(first, chunk, stacked[first : first + height] @ asked.T)

    def strip_error(self, targets: Neighbourhoods) -> tuple[float, float]:
        return 0.0, (2 * targets.content.shape[1] + 8) * ROUNDING


class DenseTanimoto(Scorer):
    best = 1.0

    def matrix(self, left: Floats, right: Floats) -> Floats:
        dots = left @ right.T
        union = np.add.outer(np.einsum("ij,ij->i", left, left), np.einsum("ij,ij->i", right, right)) - dots
        return np.divide(dots, union, out=dots, where=union > 0)
