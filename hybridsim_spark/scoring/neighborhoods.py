"""The edges joined to the content. Both are stored by vertex, so the join is a gather within each task."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, offsets, renumbered, spans
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.kernels.bags import Bags
from hybridsim_spark.kernels.products import Matrix
from hybridsim_spark.measures.scorer import Content, Neighborhoods, Scorer
from hybridsim_spark.measures.weighted_sum import TermContents, WeightedSum
from hybridsim_spark.runtime.storage import StoredTable

ARC_BYTES = 12
WORKING_COPIES = 4  # of its rows, that averaging a halo takes
SAMPLED = 2048  # vertices, for the length of their means


class Term(NamedTuple):
    weight: float
    rows: StoredTable  # by vertex
    scorer: Scorer


@dataclass(frozen=True)
class Encoded:
    """Every vertex's content, and how to compare it: a weighted sum of at least one term."""

    terms: tuple[Term, ...]

    @cached_property
    def scorer(self) -> Scorer:
        weights, _, scorers = zip(*self.terms, strict=True)
        return scorers[0] if weights == (1,) else WeightedSum(weights, scorers)

    @property
    def size(self) -> int:
        return len(self.terms[0].rows)

    @cached_property
    def row_bytes(self) -> int:
        """Of a typical vertex. Rounded, so that how the table is cut into parts leaves no trace in a plan."""
        return 16 + 8 * sum(term.rows.bytes // (8 * self.size) for term in self.terms)

    def __getitem__(self, numbers: Ints) -> Content:
        rows = [term.rows.take(numbers) for term in self.terms]
        return self.scorer.pack(rows if isinstance(self.scorer, WeightedSum) else rows[0])


@dataclass(frozen=True)
class Batch:
    """Some vertices with their halo. A hub whose halo no task could hold is a batch alone, in several pieces."""

    rows: slice  # of the numbers that were asked for
    pieces: Iterable[Neighborhoods]  # their means add up

    def means(self, scorer: Scorer, queries: Content) -> Floats:
        return _added(scorer.means(queries, piece) for piece in self.pieces)

    def pair_means(self, scorer: Scorer, queries: Content, query_rows: Ints, rows: Ints) -> Floats:
        return _added(scorer.pair_means(queries, query_rows, piece, rows) for piece in self.pieces)

    @property
    def whole(self) -> Neighborhoods | None:
        return self.pieces[0] if isinstance(self.pieces, list) else None


def _added(scores: Iterator[Floats]) -> Floats:
    total = next(scores)
    for more in scores:
        total[1] += more[1]
    return total


def _weights_averaged(halo: Neighborhoods) -> Ints:
    """How many sparse weights go into each vertex's mean."""

    def lengths(content: Content) -> Ints:
        if isinstance(content, TermContents):
            return np.sum(list(map(lengths, content.parts)), axis=0)
        return content.lengths if isinstance(content, Bags) else np.zeros(len(content), np.int64)

    return np.diff(offsets(lengths(halo.content)[halo.shares.indices])[halo.shares.indptr])


@dataclass(frozen=True)
class Graph:
    """What a task needs to score any pair."""

    content: Encoded
    edges: Edges
    task_bytes: int
    surroundings: Encoded | None = None  # each neighbourhood's mean at unit length, for the profile table
    fill: float | None = None  # the sparse weights in a row of M, if `mean_fill` has been asked

    @property
    def scorer(self) -> Scorer:
        return self.content.scorer

    @property
    def size(self) -> int:
        return self.content.size

    def capacity(self, share: float = 0.25, extra: int = 0) -> int:
        """How many rows of content fit that share of a task, with `extra` bytes for each."""
        return max(2, int(share * self.task_bytes // (self.content.row_bytes + extra)))

    def batches(self, numbers: Ints, *, share: float = 0.25, extra: int = 0, averaged: bool = False) -> Iterator[Batch]:
        """Cut ascending numbers into batches whose halos fit as in `capacity`.

        `averaged` is for callers that average the rows, which for sparse ones takes room for each arc.
        """
        row = self.content.row_bytes * (WORKING_COPIES if averaged else 1) + extra
        budget, degrees = share * self.task_bytes, self.edges.degrees(numbers)
        fills = averaged and not all(space.dense for space in self.scorer.spaces)
        if not fills and self.size * row <= 0.75 * budget:  # even a halo of all vertices fits
            sizes, budget = ARC_BYTES * (1 + degrees), budget - self.size * row
        else:
            sizes = (ARC_BYTES + row) * (1 + degrees)
        # The pieces of a hub are the same for any caller, and so are the sums of their means.
        step = self.capacity(0.1, ARC_BYTES)
        sizes = np.where(degrees > step, budget + 1, sizes)
        for rows in spans(sizes, budget):
            own = numbers[rows]
            shares = self.edges.shares(own)
            whole = degrees[rows.start] <= step
            yield Batch(rows, [self._gather(own, shares)] if whole else _Pieces(self, own, shares, step))

    def vectors(self, numbers: Ints, *, unit: bool = True, own: float = 0.0) -> Iterator[list[tuple[Matrix, Matrix]]]:
        """Yield, batch by batch and for each space, the vertices' rows of X and of M = (P + own · I) X."""
        for pieces in self._averaged(numbers):
            found: list[tuple[Matrix, Matrix]] = []
            for piece in pieces:
                shares = piece.shares
                if own and not found:
                    shares = shares + own * sparse.eye_array(*shares.shape, format="csr")
                means = self.scorer.vector_means(Neighborhoods(piece.content, shares), unit=unit)
                more = list(zip(self.scorer.vectors(piece.own, unit=unit), means, strict=True))
                found = [(x, m + before) for (x, m), (_, before) in zip(more, found, strict=True)] if found else more
            yield found

    def mean_fill(self) -> float:
        """About how many sparse weights a row of M has, from a sample.

        The mean length times the mean degree would miss a hub with a long text, which is in many means.
        """
        sample = np.linspace(0, self.size - 1, min(self.size, SAMPLED)).astype(np.int32)
        widest = sum(space.width for space in self.scorer.spaces if not space.dense)
        fills = [sum(map(_weights_averaged, batch.pieces)) for batch in self.batches(sample)]
        parts = np.array_split(np.minimum(np.concatenate(fills), widest), 1 + len(sample) // 256)
        # Blocks are ranges of numbers, so the fullest range counts.
        return max(float(part.mean()) for part in parts)

    def _averaged(self, numbers: Ints) -> Iterator[Iterable[Neighborhoods]]:
        """Yield the pieces of batches whose means fit too."""
        for batch in self.batches(numbers, averaged=True):
            halo = batch.whole
            runs = list(spans(12 * WORKING_COPIES * _weights_averaged(halo), self.task_bytes / 4)) if halo else []
            if len(runs) < 2:
                yield batch.pieces
                continue
            for own in (numbers[batch.rows][run] for run in runs):
                yield [self._gather(own, self.edges.shares(own))]

    def _gather(self, numbers: Ints, shares: sparse.csr_array) -> Neighborhoods:
        members, places = renumbered(np.concatenate([numbers, shares.indices]), self.size)
        others = np.ones(len(members), bool)
        others[places[: len(numbers)]] = False
        rows = (len(numbers) + np.cumsum(others) - 1).astype(np.int32)
        rows[places[: len(numbers)]] = np.arange(len(numbers))
        entries = shares.data, rows[places[len(numbers) :]], shares.indptr
        halo = np.concatenate([numbers, members[others]])
        return Neighborhoods(self.content[halo], sparse.csr_array(entries, (len(numbers), len(halo))))


@dataclass(frozen=True)
class _Pieces:
    """A hub's neighbourhood, gathered anew each time that it is read."""

    graph: Graph
    hub: Ints
    shares: sparse.csr_array
    step: int

    def __iter__(self) -> Iterator[Neighborhoods]:
        for start in range(0, self.shares.nnz, self.step):
            values, others = (column[start : start + self.step] for column in (self.shares.data, self.shares.indices))
            yield self.graph._gather(self.hub, sparse.csr_array((values, others, [0, len(others)]), self.shares.shape))
