"""The rows of a table whose `src` and `dst` are two kinds of vertex, each with ids and columns of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from hybridsim_spark.graph.vertices import Sides, Vertices
from hybridsim_spark.scoring.lists import Scored
from hybridsim_spark.scoring.output import Layout


@dataclass(frozen=True, kw_only=True)
class TwoSided(Layout):
    """It has its own vertices, and ignores those that it is given. An end shows the columns that it has."""

    sides: Sides
    shown: Mapping[str, tuple[str, ...]]  # by end

    def schema(self, vertices: Vertices) -> pa.Schema:
        sides = self.sides._asdict()
        scores = [field for field in super().schema(vertices) if field.name not in sides]
        shown = [sides[end].field_of(name).with_name(f"{end}_{name}") for end in self.shown for name in self.shown[end]]
        return pa.schema([*((end, side.id_type) for end, side in sides.items()), *scores, *shown])

    def read_of(self, vertices: Vertices) -> Any:
        return [side if self.shown.get(end) else side.order for end, side in self.sides._asdict().items()]

    def rows(self, vertices: Vertices, scored: Scored) -> pa.RecordBatch:
        sides = self.sides._asdict()
        columns = {end: side.ids(getattr(scored, end)) for end, side in sides.items()} | self.score_columns(scored)
        for end, names in self.shown.items():
            values = sides[end].columns(getattr(scored, end), names)
            columns |= {f"{end}_{name}": column for name, column in zip(names, values, strict=True)}
        return pa.record_batch(columns)
