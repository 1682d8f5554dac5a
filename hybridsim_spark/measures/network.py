"""Measures drawn from the graph itself."""

import logging
import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, frozen, groups
from hybridsim_spark.core.arrow import flatten
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import setting
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.kernels import traversal
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.lanes import WIDTH, aligned_zeros
from hybridsim_spark.measures.base import ByNumber, Cells, Encoder, Form, Measure, Parsed, Statistics, Survey
from hybridsim_spark.measures.pairwise import Pairwise
from hybridsim_spark.measures.scorer import Scorer
from hybridsim_spark.measures.vectors import TfIdf
from hybridsim_spark.runtime.storage import StoredTable

log = logging.getLogger(__name__)

MOST_VERTICES = 50_000
MOST_EDGES = 2_000_000

_AS_TOKENS = TfIdf(lists="tokens")


@dataclass(frozen=True)
class SharedNeighbors(Measure):
    """The cosine of two neighbour sets, in which a neighbour with many links weighs less."""

    forms = frozenset(Form)
    hashable = reads_neighbors = True

    # It is tf-idf with the neighbours as tokens: the holders of a token are then its degree.
    def parse(self, cells: Cells) -> Parsed:
        return _AS_TOKENS.parse(cells)._replace(entry_bytes=0)  # no hub is refused for its size

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        return _AS_TOKENS.fit(survey, corpus, earlier)

    def encoder(self, statistics: Statistics) -> Encoder:
        return _AS_TOKENS.encoder(statistics)

    def scorer(self, statistics: Statistics) -> Scorer:
        return _AS_TOKENS.scorer(statistics)

    def shared(self, pair: Cells, statistics: Statistics) -> dict[str, float]:
        return _AS_TOKENS.shared(pair, statistics)


@dataclass(frozen=True)
class SharedUsers(TfIdf):
    """The cosine of two items' users, in which a user with many items weighs less."""

    def parse(self, cells: Cells) -> Parsed:
        return super().parse(cells)._replace(entry_bytes=0)  # no item is refused for its many users


@dataclass(frozen=True)
class _GraphMeasure(ByNumber):
    """Each task holds the whole graph, taken as undirected. Any edge may change any score, so nothing is kept."""

    def admit(self, vertices: int) -> None:
        _require_at_most(vertices, MOST_VERTICES, "vertices")

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        _require_at_most(corpus.edges.count, MOST_EDGES, "edges")
        log.info("This measure comes from the same graph as the neighbourhoods, so the hybrid adds little to it.")
        return Statistics({"degree": corpus.edges.mean_degree}, {"edges": corpus.edges.table})


def _adjacency(edges: StoredTable, column: str) -> sparse.csr_array:
    """An entry for each edge, which is 1 if the table lacks the column."""
    rows = edges.slice(range(len(edges)))
    bounds, others = flatten(rows["other"])
    values = flatten(rows[column])[1] if column in rows.schema.names else np.ones(len(others))
    return sparse.csr_array((values, others, bounds.astype(np.int32)), (len(edges),) * 2, np.float64, copy=True)


def _require_at_most(found: int, limit: int, what: str) -> None:
    if found > limit:
        raise InputError(
            f"The graph has {found:,} {what}, and shortest_path and pagerank take at most {limit:,}, "
            "as each task holds the whole graph. Use a part of it, shared_neighbors, or a content measure."
        )


class _Walk(Pairwise):
    """A scorer that finds a vertex's scores with all others at once. A vertex's content is its number."""

    by_rows = True

    def __init__(self, statistics: Statistics) -> None:
        self.edges = statistics.tables["edges"]

    def pack(self, rows: pa.RecordBatch) -> Ints:
        return rows["number"].to_numpy()

    def matrix(self, left: Ints, right: Ints) -> Floats:
        if len(right) < len(left):
            return np.ascontiguousarray(self.matrix(right, left).T)
        rows = [self._from(left[start : start + WIDTH])[:, right] for start in range(0, len(left), WIDTH)]
        return np.vstack([np.empty((0, len(right))), *rows])

    def paired(self, left: Ints, left_rows: Ints, right: Ints, right_rows: Ints) -> Floats:
        sides = (np.unique(numbers, return_inverse=True) for numbers in (left[left_rows], right[right_rows]))
        (starts, rows), (ends, columns) = sorted(sides, key=lambda side: len(side[0]))
        scores = np.empty(len(rows))
        for turn, pairs in groups(rows // WIDTH):
            found = self._from(starts[turn * WIDTH : (turn + 1) * WIDTH])
            scores[pairs] = found[rows[pairs] % WIDTH, ends[columns[pairs]]]
        return scores

    @abstractmethod
    def _from(self, starts: Ints) -> Floats:
        """Return (starts, all vertices) scores, for at most WIDTH starts."""


@dataclass(frozen=True)
class ShortestPath(_GraphMeasure):
    """The length of the shortest path."""

    length: str | None = setting(None, "an edge column with lengths (else each is 1)")
    unreachable: float | None = setting(
        None, "the distance where there is no path (else all lengths plus 1)", within=(0, math.inf)
    )

    distance = True

    @property
    def edge_length(self) -> str | None:
        return self.length

    def fit(self, survey: Survey, corpus: Corpus, earlier: Statistics | None) -> Statistics:
        statistics = super().fit(survey, corpus, earlier)
        found = corpus.runner.call("find the components", _reach, corpus.edges.table)
        return Statistics(statistics.values | found, statistics.tables)

    def scorer(self, statistics: Statistics) -> Scorer:
        unreachable = statistics.values["lengths"] + 1 if self.unreachable is None else self.unreachable
        return _Dijkstra(statistics, unreachable, has_lengths=bool(self.length))


def _reach(edges: StoredTable) -> dict[str, Any]:
    graph = _adjacency(edges, "length")
    components = sparse.csgraph.connected_components(graph, directed=False)[1]
    return {"components": components.tolist(), "lengths": float(graph.data.sum() / 2)}


class _Dijkstra(_Walk):
    distance = True
    best = 0.0

    def __init__(self, statistics: Statistics, unreachable: float, *, has_lengths: bool) -> None:
        super().__init__(statistics)
        self.unreachable, self.components = unreachable, np.array(statistics.values["components"], np.int32)
        self.holds_gil = has_lengths  # SciPy's Dijkstra does
        self.nanoseconds = 200 + 10 * statistics.values["degree"]

    @cached_property
    def graph(self) -> sparse.csr_array:
        return _adjacency(self.edges, "length")

    def _from(self, starts: Ints) -> Floats:
        if (self.graph.data == 1).all():
            return traversal.hops(SparseRows.of(self.graph), frozen(starts, np.int32), float(self.unreachable))
        return np.nan_to_num(sparse.csgraph.dijkstra(self.graph, indices=starts), posinf=self.unreachable)


@dataclass(frozen=True)
class PageRank(_GraphMeasure):
    """Personalised PageRank: how often a walk that keeps restarting at one vertex is at the other."""

    restart: float = setting(0.15, "the chance of going back to the start at each step", within=(0.001, 1))

    def scorer(self, statistics: Statistics) -> Scorer:
        return _Restarts(statistics, self.restart)


class _Restarts(_Walk):
    best = 1.0

    def __init__(self, statistics: Statistics, restart: float) -> None:
        super().__init__(statistics)
        self.restart, self.nanoseconds = restart, 60 + 10 * statistics.values["degree"]

    @cached_property
    def walk(self) -> tuple[SparseRows, Floats]:
        """G, whose columns are the steps that go on, and the degrees."""
        weights = _adjacency(self.edges, "weight")
        weights = weights.maximum(weights.T)
        weights = weights + sparse.diags_array((weights.sum(axis=1) == 0) * 1.0)  # with no edge, a walk stays
        degrees = weights.sum(axis=1)
        return SparseRows.of((sparse.diags_array((1 - self.restart) / degrees) @ weights).T.tocsr()), degrees

    def _from(self, starts: Ints) -> Floats:
        """Solve x = Gx + restart·e by Chebyshev iteration: G's eigenvalues are real and within ±(1 − restart)."""
        (steps, degrees), radius = self.walk, 1 - self.restart
        rate = max(radius / (1 + math.sqrt(1 - radius**2)), 1e-6)
        seeds = starts, np.arange(len(starts))
        before, visits = (aligned_zeros(len(degrees), WIDTH, np.float64) for _ in range(2))
        visits[seeds] = self.restart
        pace = 2.0
        for _ in range(math.ceil(math.log(1e-13) / math.log(rate))):
            pace = 1 / (1 - radius**2 * pace / 4)
            traversal.extrapolate(steps, visits, pace, before)
            before[seeds] += pace * self.restart
            before, visits = visits, before
        # On an undirected graph, the way back is the way there times the ratio of the degrees.
        return np.maximum(visits.T[: len(starts)], 0) * (1 + degrees[starts, None] / degrees) / 2
