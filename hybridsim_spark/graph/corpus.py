"""The graph as the driver sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from hybridsim_spark import planner
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.numbering import Numbering
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.settings import Settings
from hybridsim_spark.spark.tasks import Tasks


@dataclass(frozen=True)
class Corpus:
    """All that a measure may look at. It cannot be sent to a task, as `vertices` and `edges` can."""

    numbering: Numbering
    await_edges: Callable[[], Edges]  # they are cleaned while the content is encoded
    settings: Settings

    @property
    def vertices(self) -> Vertices:
        return self.numbering.vertices

    @property
    def edges(self) -> Edges:
        return self.await_edges()

    @property
    def tasks(self) -> Tasks:
        return self.numbering.tasks

    @cached_property
    def blocks(self) -> list[range]:
        """For stages that go through the vertices one by one. They do not depend on the cluster, so nor do sums."""
        return planner.vertex_blocks(self.vertices.size, self.vertices.rows.bytes, self.settings.task_bytes)
