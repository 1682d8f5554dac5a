"""Tables that are written once, as Arrow files, and then mapped by the tasks that read them."""

import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints, groups, offsets
from hybridsim_spark.core.arrow import joined, lists
from hybridsim_spark.kernels.gather import copy_rows


@dataclass(frozen=True)
class Scope:
    """Where a task finds the parts. That is no part of a table, as it may differ from machine to machine."""

    folder: str
    readable: Collection["Part"] | None = None  # those that its stage has declared; None for any
    mapped: dict["Part", pa.RecordBatch] = field(default_factory=dict)

    def require(self, part: "Part") -> None:
        assert self.readable is None or part in self.readable, "The stage has not declared that it reads this table."

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _scope.set(self)
        try:
            yield
        finally:
            _scope.reset(token)


_scope: ContextVar[Scope] = ContextVar("scope")


class Part(NamedTuple):
    """One file."""

    name: str
    rows: int
    bytes: int

    @classmethod
    def write(cls, rows: pa.RecordBatch) -> "Part":
        """Each attempt of a task writes files of its own, so a failed one harms nothing."""
        part = cls(f"{uuid.uuid4().hex}.arrow", rows.num_rows, rows.nbytes)
        with pa.OSFile(str(part.path), "wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
            writer.write_batch(rows)
        return part

    @property
    def path(self) -> Path:
        return Path(_scope.get().folder, self.name)

    def read(self) -> pa.RecordBatch:
        """Map the file. Nothing is copied, and the workers of a machine share its pages."""
        _scope.get().require(self)
        with pa.memory_map(str(self.path)) as file:
            return pa.ipc.open_file(file).get_batch(0)


@dataclass(frozen=True)
class StoredTable:
    """The rows of at least one part, end to end. In most tables, row i belongs to vertex i."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "StoredTable":
        return cls(tuple(parts))

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def bytes(self) -> int:
        return sum(part.bytes for part in self.parts)

    @cached_property
    def _starts(self) -> Ints:
        return offsets(np.array([part.rows for part in self.parts]))

    @property
    def blocks(self) -> list[range]:
        """The rows of each part."""
        return [range(*ends) for ends in pairwise(self._starts.tolist())]

    def batch(self, part: int, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        """The rows of one part."""
        rows = self._mapped(part)
        return rows if columns is None else rows.select(columns)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        return (self.batch(part, columns) for part in range(len(self.parts)))

    def column(self, name: str) -> np.ndarray:
        """All of a column of plain values."""
        return np.concatenate([batch[name].to_numpy(zero_copy_only=False) for batch in self.batches()])

    def touched_by(self, rows: range) -> list[int]:
        """The parts that hold some of these rows."""
        return np.flatnonzero((self._starts[:-1] < rows.stop) & (self._starts[1:] > rows.start)).tolist()

    def slice(self, rows: range, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        starts, touched = self._starts, self.touched_by(rows)
        pieces = [self.batch(i, columns)[max(0, rows.start - starts[i]) : rows.stop - starts[i]] for i in touched]
        return joined(pieces) if pieces else self.batch(0, columns)[:0]

    def take(self, rows: Ints, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        """Gather rows, in the given order."""
        if not len(rows) or (rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all()):
            return self.slice(range(rows[0], rows[-1] + 1) if len(rows) else range(0), columns)
        found = list(self._locate(rows, columns))
        names = found[0][0].schema.names
        arrays = [_gather([(batch[name], at, to) for batch, at, to in found], len(rows)) for name in names]
        return pa.RecordBatch.from_arrays(arrays, names)

    def lengths(self, rows: Ints, column: str) -> Ints:
        """The lengths of some rows of a list column, without reading the lists."""
        found = ((batch[column], at, to) for batch, at, to in self._locate(rows, [column]))
        return _lengths(found, len(rows))

    def _mapped(self, index: int) -> pa.RecordBatch:
        part, scope = self.parts[index], _scope.get()
        scope.require(part)
        if part not in scope.mapped:
            scope.mapped[part] = part.read()
        return scope.mapped[part]

    def _locate(self, rows: Ints, columns: Sequence[str] | None) -> Iterator[tuple[pa.RecordBatch, Ints, Ints]]:
        """Yield each part that is asked for, with its own wanted rows and their places among `rows`."""
        for part, places in groups(np.searchsorted(self._starts, rows, "right") - 1):
            yield self.batch(part, columns), rows[places] - self._starts[part], places


@dataclass(frozen=True)
class LoadedTable(StoredTable):
    """A table whose parts are open already, so that it is read outside any task, and outlives its files."""

    loaded: tuple[pa.RecordBatch, ...]

    def _mapped(self, index: int) -> pa.RecordBatch:
        return self.loaded[index]


def parts_in(holder: Any) -> set[Part]:
    """The parts of a table, or of all the tables that a collection or an object of ours holds."""
    if isinstance(holder, Part):
        return {holder}
    if isinstance(holder, StoredTable):
        return set(holder.parts)
    if isinstance(holder, Enum):
        return set()
    if isinstance(holder, partial):
        holder = holder.func, holder.args
    elif isinstance(holder, MethodType):
        holder = [holder.__self__]
    elif type(holder).__module__.startswith("hybridsim_spark.") and getattr(holder, "__dict__", None):
        holder = vars(holder).copy()  # a task may be adding a cached property
    members = holder.values() if isinstance(holder, dict) else holder if isinstance(holder, tuple | list) else ()
    return set().union(*map(parts_in, members))


def _lengths(pieces: Iterable[tuple[pa.Array, Ints, Ints]], count: int) -> Ints:
    lengths = np.empty(count, np.int64)
    for column, at, to in pieces:
        bounds = column.offsets.to_numpy()
        lengths[to] = bounds[at + 1] - bounds[at]
    return lengths


def _gather(pieces: list[tuple[pa.Array, Ints, Ints]], count: int) -> pa.Array:
    if not all(_lists_of_numbers(column) for column, _, _ in pieces):
        order = np.empty(count, np.int64)
        order[np.concatenate([to for _, _, to in pieces])] = np.arange(count)
        return pa.concat_arrays([column.take(at) for column, at, _ in pieces]).take(order)
    # Arrow takes from lists value by value, and could not put the parts' rows straight into place.
    bounds = offsets(_lengths(pieces, count))
    values = np.empty(bounds[-1], pieces[0][0].type.value_type.to_pandas_dtype())
    for column, at, to in pieces:
        copy_rows(column.offsets.to_numpy(), column.values.to_numpy(), at, bounds, values, to)
    return lists(bounds, values)


def _lists_of_numbers(column: pa.Array) -> bool:
    if not pa.types.is_list(column.type) or column.null_count or column.values.null_count:
        return False
    return pa.types.is_integer(column.type.value_type) or pa.types.is_floating(column.type.value_type)
