"""A weighted sum of similarities, each on a content of its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels import products
from hybridsim_spark.kernels.averaging import ROUNDING
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.kernels.tiling import Tiling
from hybridsim_spark.measures.scorer import Content, Neighborhoods, Scorer


@dataclass(frozen=True)
class TermContents:
    """The same vertices' content for each term of a sum."""

    parts: Sequence[Content]

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, chosen: Ints | slice) -> "TermContents":
        return TermContents([part[chosen] for part in self.parts])


class WeightedSum(Scorer):
    def __init__(self, weights: Sequence[float], terms: Sequence[Scorer]) -> None:
        """The weights are above 0, and such that the sum is at most 1 if each term is."""
        self.weights, self.terms = weights, terms
        self.best = 1.0 if all(term.best == 1 for term in terms) else None
        self.nanoseconds = sum(term.nanoseconds for term in terms)
        self.by_rows = any(term.by_rows for term in terms)
        self.holds_gil = any(term.holds_gil for term in terms)
        self.reproducible = all(term.reproducible for term in terms)
        self.spaces = tuple(space for term in terms for space in term.spaces)
        self.linear, self.fractions = all(term.linear for term in terms), all(term.fractions for term in terms)
        self.strip_width = min(term.strip_width for term in terms)
        errors = [term.float32_error for term in terms if term.float32_error]
        if len(errors) == len(terms):
            relative, absolute = np.max(errors, axis=0)
            relative += 4 * len(terms) * ROUNDING
            self.float32_error = (relative, absolute) if self.fractions else (0.0, relative + absolute)

    def pack(self, rows: Sequence[pa.RecordBatch]) -> TermContents:
        return TermContents([term.pack(part) for term, part in zip(self.terms, rows, strict=True)])

    def matrix(self, left: TermContents, right: TermContents) -> Floats:
        return self._sum(term.matrix(a, b) for term, a, b in zip(self.terms, left.parts, right.parts, strict=True))

    def vectors(self, content: TermContents, *, unit: bool = True) -> list[Matrix]:
        terms = zip(self.weights, self.terms, content.parts, strict=True)
        return [math.sqrt(weight) * rows for weight, term, part in terms for rows in term.vectors(part, unit=unit)]

    def vector_means(self, halo: Neighborhoods, *, unit: bool = True) -> list[Matrix]:
        terms = zip(self.weights, self.terms, halo.content.parts, strict=True)
        halos = ((term, Neighborhoods(part, math.sqrt(weight) * halo.shares)) for weight, term, part in terms)
        return [rows for term, part in halos for rows in term.vector_means(part, unit=unit)]

    def strips(self, queries: TermContents, targets: TermContents, tiling: Tiling, dtype: type) -> Iterator[Floats]:
        sides = zip(self.terms, queries.parts, targets.parts, strict=True)
        return products.summed(self.weights, [term.strips(a, b, tiling, dtype) for term, a, b in sides])

    def pair_means(self, queries: TermContents, query_rows: Ints, targets: Neighborhoods, target_rows: Ints) -> Floats:
        return self._sum(
            term.pair_means(asked, query_rows, Neighborhoods(halo, targets.shares), target_rows)
            for term, asked, halo in zip(self.terms, queries.parts, targets.content.parts, strict=True)
        )

    def _sum(self, scores: Iterator[Floats]) -> Floats:
        total = self.weights[0] * next(scores)
        for weight, more in zip(self.weights[1:], scores, strict=True):
            total += weight * more
        return total
