"""The graph as the driver sees it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.interactions import Interactions
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.runtime.blocks import MOST_BLOCK_ROWS, ranges
from hybridsim_spark.runtime.runner import Runner

PARSING_COPIES = 32  # of its raw bytes, that parsing a row of text takes


@dataclass(frozen=True)
class Corpus:
    """All that a measure may look at. It cannot be sent to a task, as `vertices` and `edges` can."""

    vertices: Vertices
    runner: Runner
    await_edges: Callable[[], Edges]  # they are cleaned while the content is encoded
    settings: Settings
    interactions: Interactions | None = None

    @property
    def edges(self) -> Edges:
        return self.await_edges()

    @cached_property
    def blocks(self) -> list[range]:
        """For stages that go through the vertices one by one. They do not depend on the cluster, so nor do sums."""
        return vertex_blocks(self.vertices.size, self.vertices.raw_bytes, self.settings.task_bytes)


def vertex_blocks(size: int, raw_bytes: int, task_bytes: int) -> list[range]:
    fitting = 2 ** math.floor(math.log2(max(8, task_bytes * size / (PARSING_COPIES * raw_bytes + 1))))
    return ranges(size, min(max(math.ceil(size / 4), 4096), MOST_BLOCK_ROWS, fitting))
