"""A line of text for a vertex, for people to know it by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.measures.base import Form
from hybridsim_spark.measures.fitting import Fitted

LONGEST = 160
READABLE = (Form.TEXT, Form.TEXTS, Form.TOKENS, Form.RECORD, Form.NUMBERS)


@dataclass(frozen=True)
class Titles:
    vertices: Vertices
    columns: tuple[str, ...]

    @classmethod
    def of(cls, vertices: Vertices, show: Sequence[str], fields: Sequence[Fitted] = ()) -> "Titles":
        """The `show` columns, and then any content that can be read."""
        content = (name for field in fields if field.source.form in READABLE for name in field.source.names)
        return cls(vertices, vertices.names_of([*show, *content]))

    def __call__(self, numbers: Ints) -> list[str]:
        columns = [column.to_pylist() for column in self.vertices.columns(numbers, self.columns)]
        lines = (" · ".join(filter(None, (_text(cells[row]) for cells in columns))) for row in range(len(numbers)))
        return [line if len(line) <= LONGEST else line[: LONGEST - 1] + "…" for line in lines]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(filter(None, map(_text, value[:LONGEST])))
    return "" if value is None else " ".join(str(value)[: 4 * LONGEST].split())
