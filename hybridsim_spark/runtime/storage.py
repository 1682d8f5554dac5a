"""Tables that are written once, as Arrow files, and then mapped by the tasks that read them."""

import fcntl
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from hybridsim_spark.core.arrays import Ints, groups, offsets
from hybridsim_spark.core.arrow import joined, lists
from hybridsim_spark.kernels.gather import copy_rows
from hybridsim_spark.runtime.locations import LocalPath, Location, concurrently


@dataclass(frozen=True)
class Scope:
    """Where a task finds the parts. That is no part of a table, as it may differ from machine to machine."""

    folder: Path  # on this machine
    readable: Collection["Part"] | None = None  # those that its stage has declared; None for any
    mapped: dict["Part", pa.RecordBatch] = field(default_factory=dict)
    store: Location | None = None  # where the parts lie, if `folder` holds only copies

    def require(self, part: "Part") -> None:
        assert self.readable is None or part in self.readable, "The stage has not declared that it reads this table."

    def fetch(self, part: "Part") -> Path:
        """The part's file on this machine. Of the tasks that want it, one copies it, and the rest wait."""
        path = self.folder / part.name
        if self.store and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not path.exists():
                    with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                        (self.store / part.name).fetch(Path(folder)).rename(path)
        return path

    def fetch_all(self, parts: Iterable["Part"]) -> None:
        if self.store and len(wanted := [part for part in parts if part not in self.mapped]) > 1:
            concurrently(self.fetch, wanted)

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _scope.set(self)
        try:
            yield
        finally:
            _scope.reset(token)


_scope: ContextVar[Scope] = ContextVar("scope")


@dataclass(frozen=True, order=True)
class Part:
    """One file."""

    name: str
    rows: int
    bytes: int
    digest: int = field(default=0, compare=False)  # of the file, for a later try of the job to check it by

    @classmethod
    def write(cls, rows: pa.RecordBatch, subfolder: str = "") -> "Part":
        """Each attempt of a task writes files of its own, so a failed one harms nothing."""
        name = Path(subfolder, f"{uuid.uuid4().hex}.arrow").as_posix()
        path = _scope.get().folder / name
        if subfolder:
            path.parent.mkdir(exist_ok=True)
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
            writer.write_batch(rows)
        return cls(name, rows.num_rows, rows.nbytes)._stored(path)

    def adopt(self, source: Location | pa.Buffer) -> "Part":
        """Make a file of another job, or its bytes, this one's own."""
        with scratch() as folder:
            draft = Path(folder, self.name)
            if isinstance(source, Location):
                LocalPath(draft).upload(source.fetch(Path(folder)))
            else:
                draft.write_bytes(source)
            return self._stored(draft.replace(_scope.get().folder / self.name))

    @property
    def path(self) -> Path:
        return _scope.get().fetch(self)

    def read(self) -> pa.RecordBatch:
        _scope.get().require(self)
        return pa.ipc.open_file(mapped(self.path)).get_batch(0)

    def is_intact(self) -> bool:
        try:
            return _digest(self.path) == self.digest
        except FileNotFoundError:
            return False

    def forget(self) -> None:
        """Delete this machine's copy, if it is only a copy."""
        if (scope := _scope.get()).store:
            (scope.folder / self.name).unlink(missing_ok=True)

    def _stored(self, path: Path) -> "Part":
        if store := _scope.get().store:
            (store / self.name).upload(path)
        return replace(self, digest=_digest(path))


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
        self._fetch(range(len(self.parts)))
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

    def values(self, rows: Ints, column: str) -> np.ndarray:
        """Some rows of a column of plain values."""
        return self.take(rows, [column])[column].to_numpy(zero_copy_only=False)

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

    def _fetch(self, indices: Iterable[int]) -> None:
        _scope.get().fetch_all(self.parts[index] for index in indices)

    def _locate(self, rows: Ints, columns: Sequence[str] | None) -> Iterator[tuple[pa.RecordBatch, Ints, Ints]]:
        """Yield each part that is asked for, with its own wanted rows and their places among `rows`."""
        wanted = list(groups(np.searchsorted(self._starts, rows, "right") - 1))
        self._fetch(part for part, _ in wanted)
        for part, places in wanted:
            yield self.batch(part, columns), rows[places] - self._starts[part], places


@dataclass(frozen=True)
class LoadedTable(StoredTable):
    """A table whose parts are open already, so that it is read outside any task, and outlives its files."""

    loaded: tuple[pa.RecordBatch, ...]

    def _mapped(self, index: int) -> pa.RecordBatch:
        return self.loaded[index]

    def _fetch(self, indices: Iterable[int]) -> None:
        pass


def mapped(file: Path) -> pa.Buffer:
    """A file's bytes. Nothing is copied, and the processes of a machine share its pages."""
    with pa.memory_map(str(file)) as opened:
        return opened.read_buffer()


def current_store() -> Location:
    """The job's folder, as the running task reaches it."""
    scope = _scope.get()
    return scope.store or LocalPath(scope.folder)


def scratch() -> AbstractContextManager[str]:
    """A temporary folder for the running task."""
    return tempfile.TemporaryDirectory(dir=_scope.get().folder)


def _digest(file: Path) -> int:
    hasher = xxhash.xxh3_64()
    hasher.update(mapped(file))  # which, unlike the one-step call, releases the global lock
    return hasher.intdigest()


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
