"""Tables that are written once, as Arrow files, and then mapped by the tasks that read them. No Spark is needed."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints, groups, offsets
from hybridsim_spark.core.arrow import joined, lists
from hybridsim_spark.kernels.gather import copy_rows

_folder: ContextVar[str] = ContextVar("folder")


@contextmanager
def files_in(folder: str) -> Iterator[None]:
    """Read and write parts in this folder. It is not part of a table, as it may differ from machine to machine."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


class Part(NamedTuple):
    """One file."""

    name: str
    rows: int
    bytes: int

    @classmethod
    def write(cls, rows: pa.RecordBatch) -> "Part":
        """Each attempt of a task writes files of its own, so a failed one harms nothing."""
        part = cls(f"{uuid.uuid4().hex}.arrow", rows.num_rows, rows.nbytes)
        with pa.ipc.new_file(str(part.path), rows.schema) as file:
            file.write_batch(rows)
        return part

    @property
    def path(self) -> Path:
        return Path(_folder.get(), self.name)

    def read(self) -> pa.RecordBatch:
        """Map the file. Nothing is copied, and the workers of a machine share its pages."""
        return pa.ipc.open_file(pa.memory_map(str(self.path))).get_batch(0)


@dataclass(frozen=True)
class StoredTable:
    """The rows of at least one part, end to end. In most tables, row i belongs to vertex i."""

    parts: tuple[Part, ...]
    _mapped: dict[int, pa.RecordBatch] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "StoredTable":
        return cls(tuple(parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredTable, (self.parts,)

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def bytes(self) -> int:
        return sum(part.bytes for part in self.parts)

    @cached_property
    def _starts(self) -> Ints:
        return offsets(np.array([part.rows for part in self.parts]))

    def batch(self, part: int, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        """The rows of one part."""
        if part not in self._mapped:
            self._mapped[part] = self.parts[part].read()
        return self._mapped[part] if columns is None else self._mapped[part].select(columns)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        return (self.batch(part, columns) for part in range(len(self.parts)))

    def column(self, name: str) -> np.ndarray:
        """All of a column of plain values."""
        return np.concatenate([batch[name].to_numpy(zero_copy_only=False) for batch in self.batches()])

    def slice(self, rows: range, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        starts = self._starts
        touched = np.flatnonzero((starts[:-1] < rows.stop) & (starts[1:] > rows.start)).tolist()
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

    def _locate(self, rows: Ints, columns: Sequence[str] | None) -> Iterator[tuple[pa.RecordBatch, Ints, Ints]]:
        """Yield each part that is asked for, with its own wanted rows and their places among `rows`."""
        for part, places in groups(np.searchsorted(self._starts, rows, "right") - 1):
            yield self.batch(part, columns), rows[places] - self._starts[part], places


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
