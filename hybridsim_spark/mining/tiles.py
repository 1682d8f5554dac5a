"""Every term of every pair apart, for trying several blends at once."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.scoring.neighborhoods import Graph

CELL_BYTES = 64  # the working memory for one pair of a tile


class Tile(NamedTuple):
    """The exact terms of all pairs of a few queries and many targets, each as (targets, queries)."""

    queries: slice
    targets: slice
    content: Floats
    forward: Floats
    backward: Floats


def tiles(graph: Graph, queries: Ints, targets: Ints) -> Iterator[Tile]:
    for far in graph.averaged(targets, most=max(1, graph.task_bytes // 4 // (CELL_BYTES * WIDTH))):
        others = next(iter(far.pieces)).own
        for near in graph.averaged(queries, most=WIDTH):
            content, forward = far.means(graph.scorer, next(iter(near.pieces)).own)
            yield Tile(near.rows, far.rows, content, forward, near.means(graph.scorer, others)[1].T)
