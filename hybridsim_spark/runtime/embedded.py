"""The runner for one machine: a pool in this process, a shuffle through Arrow files, and no Java."""

import logging
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import loky
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.core.arrow import Batches, enlarged
from hybridsim_spark.runtime.datasets import ArrowDataset, Dataset, Task
from hybridsim_spark.runtime.locations import LocalPath, Location
from hybridsim_spark.runtime.pools import Processes, Threads, single_threaded_blas
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.schemas import ROW_GROUP_BYTES, conformed, write_parquet
from hybridsim_spark.runtime.stages import Shuffle, Stage, sorted_by_key
from hybridsim_spark.runtime.storage import Part, Scope, StoredTable, parts_in

log = logging.getLogger(__name__)

SPILL_BYTES = 64 * 2**20  # of a shuffle's rows, that a task sorts and writes at once
JOINED_BYTES = 64 * 2**20  # the fewest rows that a hash table of the ids is built for
PROCESS_SECONDS = 3.0  # of work; less would not make up for starting the processes


class _Spill(NamedTuple):
    """Shuffled rows, sorted by key. Those of key k lie from `bounds[k]` up to `bounds[k + 1]`."""

    part: Part
    bounds: Ints


class EmbeddedRunner(Runner):
    engine = "embedded"

    def __init__(self, task_bytes: int, cores: int | None = None) -> None:
        super().__init__()
        self._cores = cores or loky.cpu_count()  # which honours a container's limit
        self._spill_bytes = min(SPILL_BYTES, max(task_bytes // 16, 2**16))
        self._threads = Threads(self._cores)
        self._processes: Processes | None = None
        self._running: list[list[Future[Any]]] = []  # the tasks of each running stage
        self._spilled: dict[Shuffle, list[_Spill]] = {}  # until the stage that takes them is finished

    def _cores_for(self, seconds: float) -> int:
        return self._cores

    @cached_property
    def folder(self) -> LocalPath:
        if not self.work_dir:
            return LocalPath(tempfile.mkdtemp(prefix="hybridsim-"))
        folder = LocalPath.of(self.work_dir)
        folder.path.mkdir(parents=True, exist_ok=True)
        return folder

    def _run(self, stage: Stage) -> list[Any]:
        return self._execute(
            stage.name, _tasks(stage, self._spills(stage)), portable=not isinstance(stage.items, Dataset)
        )

    def _drop_shuffled(self, stage: Stage) -> None:
        self.drop([self._spilled.pop(shuffle, ()) for shuffle in stage.rows])

    def _stream(self, stage: Stage, schema: pa.Schema) -> Dataset:
        conform = partial(map, partial(conformed, schema=schema))
        return ArrowDataset(schema, [task.then(conform) for task in _tasks(stage, self._spills(stage))])

    def _spills(self, stage: Stage) -> list[_Spill]:
        """Run the shuffles that a stage takes."""
        for given, shuffle in zip(stage.rows, stage.shuffles, strict=True):
            assert not isinstance(stage.items, Dataset)
            write = partial(_spilled, shuffle.stage.function, shuffle.schema, len(stage.items), self._spill_bytes)
            self._spilled[given] = list(chain.from_iterable(self._finish(replace(shuffle.stage, function=write))))
        return [spill for given in stage.rows for spill in self._spilled[given]]

    def _execute(self, name: str, tasks: Sequence[Task], *, portable: bool = False) -> list[Any]:
        """`portable` tasks hold none of the caller's rows, and may go to other processes."""
        pool = self._processes if self._processes and portable and len(tasks) > 1 else self._threads
        mapped: dict[Part, pa.RecordBatch] = {}  # threads share it for the length of the stage
        with single_threaded_blas:
            futures = [pool.submit(_perform, task, Scope(self.folder.path, task.parts, mapped)) for task in tasks]
            self._running.append(futures)
            try:
                results, seconds = zip(*map(_awaited, futures), strict=True) if futures else ((), ())
            finally:
                self._running.remove(futures)
        log.debug(
            "%s: %d tasks, %.3f s in all, the longest %.3f s.", name, len(tasks), sum(seconds), max([0, *seconds])
        )
        return list(results)

    def join(self, table: Dataset, keys: Mapping[str, str], ids: StoredTable, kind: pa.DataType) -> Dataset:
        assert isinstance(table, ArrowDataset)
        schema = pa.schema([*table.schema, *((name, pa.int32()) for name in keys)])

        def look_up(batches: Batches) -> Batches:
            known = pa.chunked_array(batch["id"] for batch in ids.batches())
            for batch in enlarged(batches, max(JOINED_BYTES, ids.bytes)):
                found = (pc.index_in(batch[key], known) for key in keys.values())
                yield pa.record_batch([*batch.columns, *found], schema=schema)

        return table.mapped(look_up, schema, reads=ids)

    def expect_python(self, seconds: Callable[[], float]) -> None:
        if self._cores > 1 and not self._processes and self.call("time the measure", seconds) > PROCESS_SECONDS:
            self._processes = Processes(self._cores)

    def locate(self, path: str) -> Location:
        return LocalPath.of(path)

    def scratch(self) -> AbstractContextManager[str]:
        return tempfile.TemporaryDirectory(dir=self.folder.path)

    def load(self, batches: Batches, schema: pa.Schema) -> Dataset:
        with Scope(self.folder.path).entered():
            parts = [Part.write(conformed(batch, schema)) for batch in enlarged(batches, ROW_GROUP_BYTES)]
        return self.read_stored(parts, schema)

    def open(self, table: ArrowDataset) -> Dataset:
        return table.coalesced(2 * self._cores)

    def write(self, table: Dataset, folder: Location) -> None:
        assert isinstance(table, ArrowDataset) and folder.local
        folder.local.mkdir(parents=True)
        job, tasks = uuid.uuid4(), []
        for index, partition in enumerate(table.partitions or [Task(list)]):  # an empty table still has its schema
            path = folder.local / f"part-{index:05}-{job}.parquet"
            tasks.append(partition.then(partial(write_parquet, schema=table.schema, path=path)))
        self._execute("write", tasks)
        (folder / "_SUCCESS").write("")

    def collect(self, table: Dataset) -> pa.Table:
        return pa.Table.from_batches(chain.from_iterable(self.map("collect", list, table)), table.schema)

    def progress(self) -> tuple[int, int]:
        futures = list(chain.from_iterable(self._running))
        return sum(future.done() for future in futures), len(futures)

    def cancel(self) -> None:
        for pool in filter(None, [self._processes, self._threads]):
            pool.stop()


def _tasks(stage: Stage, spills: Sequence[_Spill]) -> list[Task]:
    if isinstance(stage.items, Dataset):
        assert isinstance(stage.items, ArrowDataset)
        return [partition.then(stage.function, stage.shared_parts) for partition in stage.items.partitions]
    tasks = []
    for key, item in enumerate(stage.items):
        slices = [(part, bounds[key], bounds[key + 1]) for part, bounds in spills if bounds[key] < bounds[key + 1]]
        function = partial(stage.calling, key, stage.function)
        call = partial(_with_rows, function, item, slices) if stage.rows else partial(function, item)
        tasks.append(Task(call, frozenset(stage.shared_parts | stage.own_parts(item) | parts_in(slices))))
    return tasks


def _with_rows(function: Callable[..., Any], item: Any, slices: Sequence[tuple[Part, int, int]]) -> Any:
    return function(item, (part.read()[start:stop] for part, start, stop in slices))


def _spilled(
    function: Callable[..., Batches], schema: pa.Schema, keys: int, size_bytes: int, *arguments: Any
) -> list[_Spill]:
    batches = sorted_by_key(function(*arguments), schema, size_bytes)
    return [_Spill(Part.write(rows), np.searchsorted(found, np.arange(keys + 1))) for found, rows in batches]


def _awaited(future: Future[Any]) -> Any:
    """Python acts on a Ctrl-C that comes just as a wait begins only when that wait ends."""
    while not future.done():
        wait([future], timeout=0.2)
    return future.result()


def _perform(task: Task, scope: Scope) -> tuple[Any, float]:
    start = time.perf_counter()
    with scope.entered():
        return task.call(), time.perf_counter() - start
