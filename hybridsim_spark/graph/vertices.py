"""The vertex table, by number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.core.columns import find
from hybridsim_spark.graph.ids import IdRule
from hybridsim_spark.runtime.storage import StoredTable


@dataclass(frozen=True)
class Vertices:
    rows: StoredTable  # in the order in which they were read: id, and the user's columns as c0, c1, ...
    order: StoredTable  # by number: id, and its `place` in `rows`
    names: tuple[str, ...]  # the user's names for c0, c1, ...
    schema: pa.Schema  # of `rows`
    id_rule: IdRule
    id_bytes: int  # all ids together
    raw_bytes: int  # all of `rows`
    first: int = 0  # the number of the first: a second kind of vertex is numbered on from the first kind
    noun: str = "vertex"  # for messages

    def after(self, others: "Vertices", noun: str) -> "Vertices":
        """As a second kind of vertex. Its ids stay its own, so the same id may name one of each kind."""
        return replace(self, first=others.size, noun=noun)

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + self.size)

    @property
    def size(self) -> int:
        return len(self.order)

    def name_of(self, name: str) -> str:
        """A user's column as the table spells it."""
        return find(name, self.names, "The vertex table")

    def alias_of(self, name: str) -> str:
        """The name in `rows` of a user's column."""
        return f"c{self.names.index(self.name_of(name))}"

    def names_of(self, names: Iterable[str]) -> tuple[str, ...]:
        """Some of the user's columns, each once."""
        return tuple(dict.fromkeys(map(self.name_of, names)))

    def field_of(self, name: str) -> pa.Field:
        return self.schema.field(self.alias_of(name))

    def type_of(self, name: str) -> pa.DataType:
        return self.field_of(name).type

    @property
    def id_type(self) -> pa.DataType:
        return self.id_rule.kind

    def ids(self, numbers: Ints) -> pa.Array:
        return self.order.take(numbers - self.first, ["id"])["id"]

    def columns(self, numbers: Ints, names: Sequence[str]) -> list[pa.Array]:
        """The user's columns of these names, for some vertices."""
        if not names:
            return []
        aliases = list(map(self.alias_of, names))
        places = self.order.take(numbers - self.first, ["place"])["place"].to_numpy()
        rows = self.rows.take(places, sorted(set(aliases)))
        return [rows[alias] for alias in aliases]


class Sides(NamedTuple):
    """Two kinds of vertex, as the ends of a table's pairs: users and items, or the records of two catalogues."""

    src: Vertices
    dst: Vertices

    @property
    def size(self) -> int:
        return self.src.size + self.dst.size
