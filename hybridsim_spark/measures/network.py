"""Measures drawn from the graph itself. Each task holds the whole graph, taken as undirected."""

import logging
import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F
from scipy import sparse
from scipy.sparse import csgraph

from hybridsim_spark.arrays import Flags, Floats, Ints
from hybridsim_spark.errors import InputError
from hybridsim_spark.measures.base import Corpus, Fitted, Form, Measure
from hybridsim_spark.measures.scorer import MATRIX_CELLS, Scorer
from hybridsim_spark.settings import setting

log = logging.getLogger(__name__)

MOST_VERTICES = 50_000
MOST_EDGES = 2_000_000


@dataclass(frozen=True)
class _GraphMeasure(Measure):
    forms = frozenset(Form)

    def admit(self, vertices: int) -> None:
        _require_at_most(vertices, MOST_VERTICES, "vertices")

    def _adjacency(self, corpus: Corpus, value: str) -> sparse.csr_array:
        _require_at_most(corpus.edges.count, MOST_EDGES, "edges")
        log.info("This measure comes from the same graph as the neighbourhoods, so the hybrid adds little to it.")
        edges = np.array(sorted(corpus.edges.frame.selectExpr("low", "high", value).collect()), float).reshape(-1, 3)
        low, high = edges[:, :2].T.astype(np.int32)
        entries = np.tile(edges[:, 2], 2), (np.concatenate([low, high]), np.concatenate([high, low]))
        return sparse.csr_array(entries, (corpus.vertices.size,) * 2)


def _require_at_most(found: int, limit: int, what: str) -> None:
    if found > limit:
        raise InputError(
            f"The graph has {found:,} {what}, and shortest_path and pagerank take at most {limit:,}, "
            "as each task holds the whole graph. Use a part of it, or a content measure."
        )


def _fitted(corpus: Corpus, scorer: Scorer) -> Fitted:
    return Fitted(
        corpus.frame.select("number", F.lit(16).alias("bytes")),
        _numbers,
        scorer,
        16 * corpus.vertices.size,
        0,
    )


def _numbers(batch: pa.RecordBatch) -> Ints:
    return batch["number"].to_numpy().copy()


class _Walk(Scorer):
    """A scorer that finds a vertex's scores with all others at once. A vertex's content is its number."""

    by_rows = True
    graph: sparse.csr_array

    def matrix(self, left: Ints, right: Ints) -> Floats:
        if len(right) < len(left):
            return self.matrix(right, left).T
        step = max(1, min(128, MATRIX_CELLS // self.graph.shape[0]))
        rows = [self._from(left[start : start + step])[:, right] for start in range(0, len(left), step)]
        return np.vstack([np.empty((0, len(right))), *rows])

    @abstractmethod
    def _from(self, starts: Ints) -> Floats:
        """Return (starts, all vertices) scores."""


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

    def fit(self, corpus: Corpus) -> Fitted:
        graph = self._adjacency(corpus, "length")
        return _fitted(corpus, _Dijkstra(graph, graph.sum() / 2 + 1 if self.unreachable is None else self.unreachable))


class _Dijkstra(_Walk):
    distance = True
    best = 0.0

    def __init__(self, graph: sparse.csr_array, unreachable: float) -> None:
        self.graph, self.unreachable = graph, unreachable
        self.components = csgraph.connected_components(graph, directed=False)[1]
        self.nanoseconds = 200 + 10 * graph.nnz / graph.shape[0]

    def _from(self, starts: Ints) -> Floats:
        return np.nan_to_num(csgraph.dijkstra(self.graph, indices=starts), posinf=self.unreachable)

    def apart(self, left: Ints, right: Ints) -> Flags:
        return self.components[left][:, None] != self.components[right]


@dataclass(frozen=True)
class PageRank(_GraphMeasure):
    """Personalised PageRank: how often a walk that keeps restarting at one vertex is at the other."""

    restart: float = setting(0.15, "the chance of going back to the start at each step", within=(0.001, 1))

    def fit(self, corpus: Corpus) -> Fitted:
        return _fitted(corpus, _Restarts(self._adjacency(corpus, "greatest(up, down)"), self.restart))


class _Restarts(_Walk):
    best = 1.0

    def __init__(self, weights: sparse.csr_array, restart: float) -> None:
        weights = weights + sparse.diags_array((weights.sum(axis=1) == 0) * 1.0)  # with no edge, a walk stays
        self.restart, self.degrees = restart, weights.sum(axis=1)
        self.graph = sparse.csr_array(sparse.diags_array((1 - restart) / self.degrees) @ weights).T.tocsr()
        self.nanoseconds = 200 + 30 * weights.nnz / weights.shape[0]

    def _from(self, starts: Ints) -> Floats:
        """Solve x = Gx + restart·e by Chebyshev iteration: G's eigenvalues are real and within ±(1 − restart)."""
        radius = 1 - self.restart
        rate = max(radius / (1 + math.sqrt(1 - radius**2)), 1e-6)
        seeds = starts, np.arange(len(starts))
        before = np.zeros((self.graph.shape[0], len(starts)))
        visits = before.copy()
        visits[seeds] = self.restart
        pace = 2.0
        for _ in range(math.ceil(math.log(1e-13) / math.log(rate))):
            pace = 1 / (1 - radius**2 * pace / 4)
            stepped = self.graph @ visits
            stepped[seeds] += self.restart
            before, visits = visits, before + pace * (stepped - before)
        # On an undirected graph, the way back is the way there times the ratio of the degrees.
        return np.maximum(visits.T, 0) * (1 + self.degrees[starts, None] / self.degrees) / 2
