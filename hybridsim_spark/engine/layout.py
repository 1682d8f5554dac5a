"""How the vertices are divided among tasks.

A *block* is a range of vertex numbers that, with its halo, fits a task. Each block is cut into
the same number of *slices*, which share out the work. Both follow from the data and from
`task_memory`, never from the cluster, so that the same input gives the same rows anywhere.
"""

import logging
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from hybridsim_spark.arrays import Ints
from hybridsim_spark.measures import Corpus, Fitted, Scorer
from hybridsim_spark.settings import Settings

log = logging.getLogger(__name__)

VERTEX_BYTES, ARC_BYTES = 16, 12
TASK_SECONDS = 2.0  # less work than this is not worth a task
LEAST_SLICE = 16
TILE_NANOSECONDS = 450  # to keep, shuffle and average one content score


@dataclass(frozen=True)
class Layout:
    starts: Ints  # each block's first number, and n
    cuts: int  # slices in a block
    hubs: Ints

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @property
    def blocks(self) -> int:
        return len(self.starts) - 1

    @property
    def slices(self) -> int:
        return self.blocks * self.cuts

    @cached_property
    def slice_starts(self) -> Ints:
        within = np.diff(self.starts)[:, None] * np.arange(self.cuts) // self.cuts
        return np.append((self.starts[:-1, None] + within).ravel(), self.size)

    def block_of(self, numbers: Ints) -> Ints:
        return np.searchsorted(self.starts, numbers, "right") - 1

    def slice_of(self, numbers: Ints) -> Ints:
        return np.searchsorted(self.slice_starts, numbers, "right") - 1

    def numbers_of(self, slice_: int) -> Ints:
        return np.arange(self.slice_starts[slice_], self.slice_starts[slice_ + 1], dtype=np.int32)


def shortlist_depth(k: int | None, size: int) -> int:
    """How many candidates a sweep keeps on each side of a vertex."""
    return min(2 * k + 10, size) if k else max(1, min(64, size // 16))


def keeps_tiles(scorer: Scorer, size: int) -> bool:
    """Whether content scores cost more to compute again than to send through a shuffle."""
    # A sweep scores each pair from both ends, and then about 1,300 more pairs for each vertex's candidates.
    saved = scorer.nanoseconds * (0.5 + min(1, 1300 / size))
    room = 1 if size <= 20_000 else 4  # the tiles of a large graph also fill the disks
    return scorer.by_rows or (not scorer.linear and saved >= room * TILE_NANOSECONDS)


def plan_layout(corpus: Corpus, fitted: Fitted) -> Layout:
    settings, scorer, size = corpus.settings, fitted.scorer, corpus.vertices.size
    budget = settings.task_bytes // 3  # for the patch; shortlists and scratch take the rest
    row_bytes = _working_bytes(settings, scorer, size)
    copies = 2 if scorer.linear else 1
    whole = max(
        copies * fitted.total_bytes + VERTEX_BYTES * size + 2 * ARC_BYTES * corpus.edges.count,
        row_bytes * size,
    )
    hubs: Ints
    if whole <= budget:
        starts, hubs = np.array([0, size]), np.empty(0, np.int32)
    else:
        starts, hubs = _cut(corpus, _weigh(corpus, fitted, row_bytes, copies), budget)
        log.info(
            "The graph takes %d blocks. With task_memory %d it would take one, and less work.",
            len(starts) - 1,
            3 * whole // 2**20 + 1,
        )
    return Layout(
        starts,
        _cuts(settings, scorer, size, int(np.diff(starts).max()), copies * fitted.total_bytes / size),
        hubs,
    )


def _working_bytes(settings: Settings, scorer: Scorer, size: int) -> int:
    """The least that a row counts for, given what a sweep allocates beside the patch."""
    if settings.method == "lsh" or keeps_tiles(scorer, size):
        return 0
    shortlists = min(shortlist_depth(settings.k, size), size // 8) * (4 + np.dtype(scorer.strip_type).itemsize)
    return max(0 if scorer.linear else shortlists, 2 * scorer.scratch // 3)


def _weigh(corpus: Corpus, fitted: Fitted, row_bytes: int, copies: int) -> DataFrame:
    """Each vertex's own bytes and those of its halo. A linear halo is added up as it arrives."""
    sizes = fitted.frame.selectExpr("number", f"greatest({copies} * bytes + {VERTEX_BYTES}, {row_bytes}) as bytes")
    arcs = corpus.edges.arcs.join(sizes.withColumnRenamed("number", "other").hint("merge"), "other", "inner")
    halo = "0" if fitted.scorer.linear else "if(weight > 0, bytes, 0)"
    halos = arcs.groupBy(F.col("owner").alias("number")).agg(
        F.count("*").alias("degree"), F.expr(f"sum({halo}) as halo")
    )
    weights = sizes.join(halos.hint("merge"), "number", "left").fillna(0)
    return corpus.stages.keep(weights.selectExpr("number", f"bytes + {ARC_BYTES} * degree as own", "halo"))


def _cut(corpus: Corpus, weights: DataFrame, budget: int) -> tuple[Ints, Ints]:
    """Return the blocks' starts and the hubs. A running sum within spans keeps this distributed."""
    size, limit = corpus.vertices.size, budget // 2
    hubs = np.sort([row.number for row in weights.where(f"halo > {limit}").select("number").collect()]).astype(np.int32)
    weights = weights.selectExpr("number", f"own + {8 * len(hubs)} + if(halo > {limit}, 0, halo) as bytes")
    total = weights.agg(F.sum("bytes")).collect()[0][0]
    weights = weights.withColumn("span", F.expr(f"number div {max(1, math.ceil(size * 64 * budget / total))}"))
    running = F.sum("bytes").over(Window.partitionBy("span").orderBy("number")) - F.col("bytes")
    firsts = weights.withColumn("block", F.floor(running / budget)).groupBy("span", "block").agg(F.min("number"))
    return np.array([*sorted(row[2] for row in firsts.collect()), size]), hubs


def _cuts(settings: Settings, scorer: Scorer, size: int, block: int, content_bytes: float) -> int:
    """Enough slices for memory, and as many more as pay for themselves."""
    seconds = block * size * scorer.nanoseconds * 1e-9
    if keeps_tiles(scorer, size):
        vertex_bytes, wanted = 64.0 * size, min(seconds / TASK_SECONDS, 64)
    else:
        vertex_bytes = max(8000.0, 200 * shortlist_depth(settings.k, size), 4 * content_bytes)
        # Each slice is sent every patch, and fills shortlists for all of its vertices.
        least = (60_000 + 60 * content_bytes) / scorer.nanoseconds
        wanted = 0 if settings.method == "lsh" else min(seconds / TASK_SECONDS, block / least)
    cuts = max(2, math.ceil(block * vertex_bytes / settings.task_bytes), int(wanted))
    return max(1, min(cuts + cuts % 2, block // LEAST_SLICE))
