"""What a stage is: a named function, the items that it is called on, and what it reads. Runners only carry it out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.core.arrow import Batches, enlarged
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.schemas import conformed
from hybridsim_spark.runtime.storage import Part, StoredTable, parts_in

Items = Sequence[Any] | Dataset
Reads = Sequence[Any]  # stored tables, objects that hold some, or OwnBlocks
Shuffles = Sequence["Shuffle"]


class OwnBlock(NamedTuple):
    """Among a stage's `reads`: the task for a block of rows reads only those rows of this table."""

    table: StoredTable


def plainly(number: int, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@dataclass(frozen=True)
class Stage:
    """One task for each item: `function(item)` or, with `rows`, `function(item, batches that were shuffled to it)`.

    The items of a dataset are its partitions, each as batches. A task may read the stored tables that its own item
    holds, and those that `reads` holds: anywhere in them, unless they are marked as `OwnBlock`.
    """

    name: str
    function: Callable[..., Any]
    items: Items
    reads: Reads = ()
    rows: Shuffles = ()  # all of one schema
    key: str = ""  # by which a later try of the job knows it, if there can be one
    calling: Callable[..., Any] = plainly  # how the task of a given number calls the function

    @cached_property
    def shared_parts(self) -> set[Part]:
        """Those that any task may read."""
        return parts_in([holder for holder in self.reads if not isinstance(holder, OwnBlock)])

    @property
    def parts(self) -> set[Part]:
        """All that it reads, and that the shuffles which it takes read."""
        items = self.items if isinstance(self.items, Sequence) else ()
        return parts_in([self.reads, list(items)]).union(*(shuffle.stage.parts for shuffle in self.rows))

    @property
    def shuffles(self) -> list["Shuffle"]:
        """Its `rows`, each with a key that follows from its own."""
        keys = (self.key and f"{self.key}-{index}" for index in range(len(self.rows)))
        return [replace(own, stage=replace(own.stage, key=key)) for own, key in zip(self.rows, keys, strict=True)]

    def own_parts(self, item: Any) -> set[Part]:
        tables = (holder.table for holder in self.reads if isinstance(holder, OwnBlock))
        return parts_in(item) | {table.parts[index] for table in tables for index in table.touched_by(item)}


@dataclass(frozen=True, eq=False)
class Shuffle:
    """A stage that yields batches of `schema` with one more column, `key`: the index of the item that a row is for.

    It runs when a later stage takes its rows, which arrive in no fixed order.
    """

    stage: Stage
    schema: pa.Schema


def keyed(schema: pa.Schema) -> pa.Schema:
    return pa.schema([("key", pa.int32()), *schema])


def sorted_by_key(batches: Batches, schema: pa.Schema, size_bytes: int) -> Iterator[tuple[Ints, pa.RecordBatch]]:
    """Collect a shuffle's output into batches of about that size. Yield their ascending keys, and their rows."""
    for batch in enlarged((conformed(batch, keyed(schema)) for batch in batches), size_bytes):
        keys, rows = batch["key"].to_numpy(), batch.select(schema.names)
        if (keys[1:] < keys[:-1]).any():
            order = np.argsort(keys.astype(np.uint16) if keys.max() < 2**16 else keys, kind="stable")  # a radix sort
            keys, rows = keys[order], rows.take(order)
        yield keys, rows
