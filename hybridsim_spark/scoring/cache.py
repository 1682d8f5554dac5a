"""For costly measures: every content score computed once and stored, after which a score is a lookup."""

import math
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, groups, numbers_in
from hybridsim_spark.measures.pairwise import Pairwise
from hybridsim_spark.measures.scorer import Scorer
from hybridsim_spark.runtime.blocks import ranges, task_count, triangle_side
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.neighborhoods import Encoded, Graph, Term

LOOKUP_NANOSECONDS = 6.0  # of a cached content score
CACHING_NANOSECONDS = 25.0  # to store a content score and read it again, beside computing it
SHIPPING_NANOSECONDS = 40.0  # for each task that Spark has to bring it to


def with_cached_scores(graph: Graph, runner: Runner) -> Graph:
    """Return the same graph, in which a vertex's content is its number."""
    blocks = cache_blocks(graph, runner.cores)
    # The diagonal is least work, so it comes last.
    pairs = sorted(combinations_with_replacement(range(len(blocks)), 2), key=lambda pair: pair[0] == pair[1])
    items = [(blocks[i], blocks[j]) for i, j in pairs]
    parts = runner.map("cache the content scores", partial(_tile, graph.content), items, reads=[graph.content])
    numbers = StoredTable.of([runner.call("number the cache", _numbers, graph.size)])
    scorer = _Cached(graph.scorer, len(blocks[0]), dict(zip(pairs, parts, strict=True)))
    return replace(graph, content=Encoded((Term(1.0, numbers, scorer),)))


def _numbers(size: int) -> Part:
    return Part.write(pa.record_batch({"number": numbers_in(range(size))}))


def _tile(content: Encoded, blocks: tuple[range, range]) -> Part:
    rows = content[numbers_in(blocks[0])]
    scores = (
        _symmetric(content.scorer, rows)
        if blocks[0] == blocks[1]
        else content.scorer.matrix(rows, content[numbers_in(blocks[1])])
    )
    return Part.write(pa.record_batch({"score": scores.ravel()}))


def _symmetric(scorer: Scorer, rows: np.ndarray) -> Floats:
    """Halve the block until it is small, so that few pairs are scored from both ends."""
    if len(rows) <= 64 or scorer.by_rows:
        return scorer.matrix(rows, rows)
    first, second = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    across = scorer.matrix(first, second)
    return np.block([[_symmetric(scorer, first), across], [across.T, _symmetric(scorer, second)]])


class _Cached(Pairwise):
    nanoseconds = LOOKUP_NANOSECONDS

    def __init__(self, inner: Scorer, span: int, tiles: dict[tuple[int, int], Part]) -> None:
        self.distance, self.best, self.span, self.tiles = inner.distance, inner.best, span, tiles

    def pack(self, rows: pa.RecordBatch) -> Ints:
        return rows["number"].to_numpy()

    def matrix(self, left: Ints, right: Ints) -> Floats:
        scores = np.empty((len(left), len(right)))
        for i, rows in groups(left // self.span):
            for j, columns in groups(right // self.span):
                cells = np.ix_(left[rows] % self.span, right[columns] % self.span)
                scores[np.ix_(rows, columns)] = self._tile(i, j)[cells]
        return scores

    def paired(self, left: Ints, left_rows: Ints, right: Ints, right_rows: Ints) -> Floats:
        (i, rows), (j, columns) = np.divmod(left[left_rows], self.span), np.divmod(right[right_rows], self.span)
        scores, across = np.empty(len(rows)), int(j.max(initial=0)) + 1
        for tile, cells in groups(i * across + j):
            scores[cells] = self._tile(*divmod(tile, across))[rows[cells], columns[cells]]
        return scores

    def _tile(self, i: int, j: int) -> Floats:
        """Mapped anew each time, so that a worker never holds more than one."""
        if i > j:
            return self._tile(j, i).T
        scores = self.tiles[i, j].read()["score"].to_numpy()
        return scores.reshape(self.span if i < j else round(len(scores) ** 0.5), -1)


def caching_seconds(graph: Graph, copies: int = 1) -> float:
    """To compute all content scores once and use them, where Spark brings `copies` of them to the tasks."""
    storing = (CACHING_NANOSECONDS + SHIPPING_NANOSECONDS * (copies - 1)) * max(
        1, graph.size / 20_000
    ) ** 2  # disks fill
    if graph.scorer.linear or not graph.scorer.reproducible or graph.scorer.nanoseconds < LOOKUP_NANOSECONDS:
        return math.inf
    stage = 0 if graph.scorer.holds_gil else 0.5  # a user's function may cost far more than it declares
    return stage + graph.size**2 * (graph.scorer.nanoseconds / 2 + storing) * 1e-9


def cache_blocks(graph: Graph, cores: int) -> list[range]:
    count = max(task_count(graph.size**2 / 2 * graph.scorer.nanoseconds * 1e-9, cores), cores * graph.scorer.holds_gil)
    fitting = max(8, min(math.isqrt(graph.task_bytes // 32), graph.capacity()))
    return ranges(graph.size, min(fitting, math.ceil(graph.size / triangle_side(count))))
