"""What happens inside a task: Spark's batches become calls of a function, and its results become batches."""

import os
import pickle
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple
from zipimport import zipimporter

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from hybridsim_spark.core.arrays import run_bounds
from hybridsim_spark.core.arrow import Batches, lists
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.locations import Location
from hybridsim_spark.runtime.schemas import conformed
from hybridsim_spark.runtime.stages import sorted_by_key
from hybridsim_spark.runtime.storage import Scope, parts_in

FILES = -1  # the slot of the rows that carry files; those of key k have the slots 2k (a marker) and 2k + 1 (its rows)
RESULTS = pa.schema({"key": pa.int32(), "file": pa.string(), "offset": pa.int64(), "data": pa.binary()})
# Spark 3.5 puts 10,000 rows in a batch whatever their size, so no row may be large.
CHUNK_BYTES, RUN_ROWS = 16 * 1024, 512
BATCH_BYTES, BATCH_ROWS = 4 * 2**20, 100_000


class Storage(NamedTuple):
    """Where a job's stored tables lie."""

    folder: Location | None  # None: the files come and go through Spark
    job: str
    is_local: bool
    dropped: Collection[str] = ()  # the names of parts whose copies may go

    @contextmanager
    def opened(self) -> Iterator[Scope]:
        if self.folder and self.folder.local:
            yield Scope(self.folder.local)
        elif self.folder:
            self._copies.mkdir(0o700, exist_ok=True)
            for name in {path.name for path in self._copies.iterdir()}.intersection(self.dropped):
                (self._copies / name).unlink(missing_ok=True)
            yield Scope(self._copies, store=self.folder)
        else:
            with tempfile.TemporaryDirectory(prefix="hybridsim-", dir=_executor_folders()[0]) as scratch:
                yield Scope(Path(scratch))

    def delete_copies(self) -> None:
        shutil.rmtree(self._copies, ignore_errors=True)

    @property
    def _copies(self) -> Path:
        """The folder above an executor's own is the application's on that machine, so all its executors there share it.

        YARN, a standalone worker and Kubernetes each clear it when the application ends.
        """
        return min(own if self.is_local else own.parent for own in _executor_folders()) / self.job


def _executor_folders() -> list[Path]:
    return list(map(Path, os.environ["SPARK_LOCAL_DIRS"].split(",")))


@dataclass(frozen=True)
class Body:
    """The function of a `mapInArrow` stage."""

    function: Callable[..., Any]
    calling: Callable[..., Any]  # as in `Stage`
    items: Sequence[Any] | None  # None: call the function once, on the partition's batches
    given: pa.Schema | None  # of the partition's batches, or of any rows that are shuffled to an item
    output: Callable[[int, Any, bool], Batches]
    storage: Storage

    def __call__(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        _drop_archive_finders()
        with self.storage.opened() as scope, scope.entered():
            for key, result in self._results(batches, scope.folder):
                yield from self.output(key, result, self.storage.folder is None)

    def _results(self, batches: Batches, folder: Path) -> Iterator[tuple[int, Any]]:
        if self.items is None:
            context, rows = TaskContext.get(), (conformed(batch, self.given) for batch in batches)
            key = context.partitionId() if context else 0
            yield key, self._call(key, rows)
            deque(batches, 0)  # Spark reuses only a worker that has read all of its input
            return
        for key, pieces in groupby(_by_slot(batches), lambda piece: piece[0] // 2):
            if key == FILES:
                _save(map(itemgetter(1), pieces), folder)
            elif self.given is None:
                yield key, self._call(key, self.items[key])
            else:
                rows = (self._unpacked(batch) for slot, batch in pieces if slot % 2)
                yield key, self._call(key, self.items[key], rows)

    def _call(self, key: int, *arguments: Any) -> Any:
        """Bad input is a result like any other. Raised here, Spark would try again, and bury it in a trace."""
        try:
            return self.calling(key, self.function, *arguments)
        except InputError as error:
            if self.output is not as_result:
                raise
            return error

    def _unpacked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        assert self.given is not None
        return pa.record_batch([batch[name].flatten() for name in self.given.names], schema=self.given)


def as_result(key: int, result: Any, with_files: bool) -> Batches:
    """Rows of RESULTS: the pickled result for the driver and, if asked, the files that it names."""
    yield pa.record_batch([[key], [None], [0], [pickle.dumps(result)]], RESULTS)
    for part in parts_in(result) if with_files else ():
        with part.path.open("rb") as file:
            while data := file.read(BATCH_BYTES):
                starts = range(0, len(data), CHUNK_BYTES)
                offsets = [file.tell() - len(data) + start for start in starts]
                chunks = [data[start : start + CHUNK_BYTES] for start in starts]
                yield pa.record_batch([[key] * len(starts), [part.name] * len(starts), offsets, chunks], RESULTS)


def as_rows(schema: pa.Schema, key: int, batches: Batches, with_files: bool) -> Batches:
    for batch in batches:
        yield from (conformed(batch[start : start + BATCH_ROWS], schema) for start in range(0, len(batch), BATCH_ROWS))


def as_runs(schema: pa.Schema, key: int, batches: Batches, with_files: bool) -> Batches:
    """Pack rows with the same `key` into runs: single rows of arrays, which cost the JVM far less than their rows."""
    for keys, rows in sorted_by_key(batches, schema, 2 * BATCH_BYTES):
        bounds = np.union1d(run_bounds(keys), np.arange(0, len(keys), RUN_ROWS))
        packed = pa.record_batch(
            {"key": keys[bounds[:-1]], **{name: lists(bounds, rows[name]) for name in schema.names}}
        )
        yield from (packed[start : start + 1024] for start in range(0, len(packed), 1024))


def _by_slot(batches: Batches) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        slots = batch["slot"].to_numpy()
        yield from ((int(slots[start]), batch[start:stop]) for start, stop in pairwise(run_bounds(slots)))


def _save(batches: Batches, folder: Path) -> None:
    rows = (
        row for batch in batches for row in zip(*(batch[name].to_pylist() for name in RESULTS.names[1:]), strict=True)
    )
    for name, chunks in groupby(rows, itemgetter(0)):
        (folder / name).touch()
        with (folder / name).open("r+b") as file:
            for _, offset, data in chunks:
                file.seek(offset)
                file.write(data)


def _drop_archive_finders() -> None:
    """Spark invalidates the import caches before each task, and before Python 3.13 every finder then rereads its zip.

    That takes longer than a small task. An import makes a new finder when it needs one.
    """
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, zipimporter):
            del sys.path_importer_cache[path]
