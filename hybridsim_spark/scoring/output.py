"""From stored lists to the rows that users get."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, numbers_in, run_bounds, spans
from hybridsim_spark.core.settings import Table
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.runtime.schemas import noted
from hybridsim_spark.runtime.storage import StoredTable
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.lists import Lists, Scored
from hybridsim_spark.scoring.selection import Selection

SCORES: tuple[Table, ...] = ("content", "neighbor", "contextual", "combined")
BATCH_ROWS, SHOWN_BATCH_ROWS = 200_000, 10_000  # shown columns may be long


@dataclass(frozen=True)
class Layout:
    """The columns of a table."""

    selection: Selection
    best: float | None  # the closest that a score can be
    show: tuple[str, ...] = ()

    @property
    def scores(self) -> tuple[str, ...]:
        return (*SCORES, "surroundings", "profile") if self.selection.table == "profile" else SCORES

    @property
    def holds_distances(self) -> bool:
        return self.selection.distance

    def schema(self, vertices: Vertices) -> pa.Schema:
        ends = [(end, vertices.id_type) for end in ("src", "dst")]
        scores = [noted(name, pa.float64(), {"distance": self.holds_distances}) for name in self.scores]
        rank = [("rank", pa.int32())] if self.selection.k else []
        shown = [vertices.field_of(name).with_name(f"{end}_{name}") for name in self.show for end in ("src", "dst")]
        return pa.schema([*ends, *scores, *rank, *shown])

    def read_of(self, vertices: Vertices) -> Vertices | StoredTable:
        """The raw content stays where it is, unless some column is shown."""
        return vertices if self.show else vertices.order

    def score_columns(self, scored: Scored) -> dict[str, Any]:
        """The scores and any rank, of pairs that are grouped by src, closest first."""
        columns: dict[str, Any] = {name: self._score(name, scored) for name in self.scores}
        if self.selection.k:
            bounds = run_bounds(scored.src)
            columns["rank"] = (np.arange(bounds[-1]) - np.repeat(bounds[:-1] - 1, np.diff(bounds))).astype(np.int32)
        return columns

    def rows(self, vertices: Vertices, scored: Scored) -> pa.RecordBatch:
        ends = {"src": scored.src, "dst": scored.dst}
        shown = {end: vertices.columns(numbers, self.show) for end, numbers in ends.items()}
        return pa.record_batch(
            {end: vertices.ids(numbers) for end, numbers in ends.items()}
            | self.score_columns(scored)
            | {f"{end}_{name}": shown[end][i] for i, name in enumerate(self.show) for end in ends}
        )

    def batches(self, vertices: Vertices, lists: Lists, block: range) -> Iterator[pa.RecordBatch]:
        lengths = lists.table.lengths(numbers_in(block), "dst")
        for rows in spans(lengths, SHOWN_BATCH_ROWS if self.show else BATCH_ROWS):
            yield self.rows(vertices, lists.of(block[rows]))

    def _score(self, name: Any, scored: Scored) -> Floats:
        if name == "surroundings":
            return np.minimum(Blend(surroundings=1.0)(scored), 1)
        values = Blend.of(name, self.selection.content_weight)(scored) + 0.0  # which makes −0 a plain 0
        if self.best is None:
            return values
        # Rounding may have taken a score just past the best.
        return np.maximum(values, self.best) if self.selection.distance else np.minimum(values, self.best)
