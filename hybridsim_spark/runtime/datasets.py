"""Users' tables on their way in or out: Arrow batches in partitions, which are computed only when they are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.columns import find
from hybridsim_spark.runtime.storage import Part, parts_in

Columns = Mapping[str, Sequence[str]]  # by its new name: a column's name, and then those of any struct's members


class Dataset(ABC):
    schema: pa.Schema  # in `readable` types

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    @abstractmethod
    def select(self, columns: Columns) -> "Dataset": ...

    @abstractmethod
    def where(self, condition: str) -> "Dataset":
        """Keep the rows that meet a condition in Spark SQL."""

    def digest(self) -> str:
        """A text that changes with the rows, of a table in Spark's catalog."""
        raise NotImplementedError

    @abstractmethod
    def head(self, rows: int) -> Any:
        """At most so many rows as pandas, of a dataset that reads no stored table."""

    def pick(self, title: str, **columns: str | None) -> "Dataset":
        """Select columns by the names that a user gave, in any letter case. A name of None is left out."""
        return self.select({alias: [find(name, self.columns, title)] for alias, name in columns.items() if name})


@dataclass(frozen=True)
class Task:
    """A call that is yet to be made, and the stored parts that it may read."""

    call: Callable[[], Any]
    parts: frozenset[Part] = frozenset()

    def then(self, function: Callable[[Any], Any], parts: Collection[Part] = ()) -> "Task":
        return Task(lambda: function(self.call()), self.parts.union(parts))


@dataclass(frozen=True)
class ArrowDataset(Dataset):
    """A dataset that this process reads by itself."""

    schema: pa.Schema
    partitions: Sequence[Task]  # each gives batches
    portable: bool = False  # can an executor read them too?

    def select(self, columns: Columns) -> "ArrowDataset":
        schema = pa.schema(_field_at(self.schema, path).with_name(alias) for alias, path in columns.items())

        def selected(batch: pa.RecordBatch) -> pa.RecordBatch:
            values = [
                reduce(pc.struct_field, ([name] for name in path[1:]), batch[path[0]]) for path in columns.values()
            ]
            return pa.record_batch(values, schema=schema)

        return self.mapped(partial(map, selected), schema)

    def where(self, condition: str) -> "ArrowDataset":
        from hybridsim_spark.runtime.conditions import row_filter  # sqlglot is loaded only for this

        return self.mapped(partial(map, row_filter(condition, self.schema)), self.schema)

    def head(self, rows: int) -> Any:
        return pa.Table.from_batches(self.batches(), self.schema)[:rows].to_pandas()

    def mapped(self, function: Callable[[Batches], Batches], schema: pa.Schema, reads: Any = ()) -> "ArrowDataset":
        return ArrowDataset(schema, [partition.then(function, parts_in(reads)) for partition in self.partitions])

    def coalesced(self, count: int) -> "ArrowDataset":
        """Chain the partitions into at most so many."""
        chains = (self.partitions[first::count] for first in range(min(count, len(self.partitions))))
        tasks = [Task(partial(_chained, some), frozenset().union(*(one.parts for one in some))) for some in chains]
        return ArrowDataset(self.schema, tasks)

    def batches(self) -> Batches:
        return _chained(self.partitions)


def _chained(partitions: Sequence[Task]) -> Batches:
    return (batch for partition in partitions for batch in partition.call())


def _field_at(schema: pa.Schema, path: Sequence[str]) -> pa.Field:
    return reduce(lambda struct, name: struct.type.field(name), path[1:], schema.field(path[0]))
