"""The protocol between the method's stages and whatever runs them."""

import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.checkpoints import Checkpoints
from hybridsim_spark.runtime.datasets import ArrowDataset, Dataset
from hybridsim_spark.runtime.locations import Location, concurrently
from hybridsim_spark.runtime.stages import Items, Reads, Shuffle, Shuffles, Stage
from hybridsim_spark.runtime.storage import Part, StoredTable, parts_in

log = logging.getLogger(__name__)

R = TypeVar("R")
Yielding = Callable[..., Batches]

TABLES = "tables"  # in `work_dir`


class Runner(AbstractContextManager["Runner"]):
    """Runs the stages of one job. Use it in a `with` block, whose end stops all work and deletes the stored tables.

    `Stage` explains the arguments of `map`, `shuffle` and `stream`.
    """

    engine: ClassVar[str]
    is_local = True  # do all tasks run on this machine?
    survives_executor_loss = True

    def __init__(self) -> None:
        self.work_dir: str | None = None  # a folder for this job alone, to be named before its first stage
        self.keeps_files = False  # at its end, for a caller that deletes them unless the job is to be resumed
        self.seconds: dict[str, float] = {}
        self.steps: list[str] = []  # those that are running
        self._expected_seconds, self._planned_cores = 0.0, 0
        self.checkpoints: Checkpoints | None = None

    # Stages

    def map(
        self,
        name: str,
        function: Callable[..., R],
        items: Items,
        *,
        reads: Reads = (),
        rows: Shuffles = (),
        resumable: bool = True,
    ) -> list[R]:
        """Run a stage now, and return the result of each task. Results must be small, and plain data.

        A stage is not `resumable` if it leaves more than its results and their parts.
        """
        stage = Stage(name, function, items, reads, rows)
        return self._finish(self._keyed(stage) if resumable else stage)

    def call(self, name: str, function: Callable[..., R], *arguments: Any) -> R:
        """A stage of one task, which reads what its arguments hold, and its own object if it is a method."""
        return self.map(name, lambda _: function(*arguments), [None], reads=[function, *arguments])[0]

    def shuffle(
        self, name: str, function: Yielding, items: Items, schema: pa.Schema, *, reads: Reads = (), rows: Shuffles = ()
    ) -> Shuffle:
        """A stage whose rows go to the tasks of a later one."""
        return Shuffle(Stage(name, function, items, reads, rows), schema)

    def stream(
        self, name: str, function: Yielding, items: Items, schema: pa.Schema, *, reads: Reads = (), rows: Shuffles = ()
    ) -> Dataset:
        """A stage whose rows are a dataset, and which runs each time that this is read."""
        return self._stream(self._keyed(Stage(name, function, items, reads, rows)), schema)

    def read_stored(self, parts: Sequence[Part], schema: pa.Schema) -> Dataset:
        return self.stream("read the stored rows", lambda part: [part.read()], parts, schema)

    @abstractmethod
    def _run(self, stage: Stage) -> list[Any]: ...

    @abstractmethod
    def _stream(self, stage: Stage, schema: pa.Schema) -> Dataset: ...

    @abstractmethod
    def join(self, table: Dataset, keys: Mapping[str, str], ids: StoredTable, kind: pa.DataType) -> Dataset:
        """A left join. For each new column and its key, add the row of `ids` whose `id`, of that type, is the key."""

    def drop(self, *unneeded: Any) -> None:
        """Free the files of stored tables before the job ends."""
        if not (parts := parts_in(unneeded)) or not (folder := self.folder):
            return
        if self.checkpoints:
            self.checkpoints.drop(parts)
        concurrently(lambda part: (folder / part.name).delete(), parts)

    def expect(self, seconds: float) -> None:
        """Take notice that the coming stages are so much work, in core seconds."""
        cores = self._cores_for(seconds)
        if self.checkpoints:  # so that each try cuts its stages alike
            cores = self.checkpoints.first_answer("cores", cores)
        self._expected_seconds, self._planned_cores = seconds, max(self._planned_cores, cores)

    def expect_python(self, seconds: Callable[[], float]) -> None:
        """Take notice that the coming stages hold Python's global lock. A task may call `seconds` for how long."""

    @property
    def cores(self) -> int:
        """How many to cut the stages for."""
        return self._planned_cores or self._cores_for(0)

    @abstractmethod
    def _cores_for(self, seconds: float) -> int: ...

    @property
    @abstractmethod
    def folder(self) -> Location | None:
        """Where all tasks find the stored tables, or None if those have to be brought to each."""

    # Resuming

    def resume(self, identity: str) -> bool:
        """Log the stages from now on. Return whether a job of that identity has left whole ones, which are skipped."""
        if not (folder := self.folder):
            return False
        earlier = Checkpoints(folder, identity)
        parts = sorted(earlier.load())
        shares = [parts[first :: self.cores] for first in range(min(self.cores, len(parts)))]
        whole = bool(parts) and all(self.map("check what an earlier try left", _are_intact, shares))
        self.checkpoints = earlier if whole else Checkpoints(folder, identity)
        self.expect(0)
        return whole

    def _keyed(self, stage: Stage) -> Stage:
        return self.checkpoints.keyed(stage) if self.checkpoints else stage

    def _finish(self, stage: Stage) -> list[Any]:
        """Run what no earlier try has finished of a stage."""
        results = self.checkpoints.finish(stage, self._run) if self.checkpoints and stage.key else self._run(stage)
        self._drop_shuffled(stage)
        return results

    @abstractmethod
    def _drop_shuffled(self, stage: Stage) -> None:
        """Free the rows that a finished stage has taken."""

    # Inputs and results

    @abstractmethod
    def locate(self, path: str) -> Location: ...

    def reach(self, file: Location, *, to_write: bool = False) -> Location | None:
        """A file in the form in which tasks can read it, and perhaps write beside it. None if they cannot."""
        return file

    @abstractmethod
    def scratch(self) -> AbstractContextManager[str]:
        """A temporary folder on this machine."""

    @abstractmethod
    def load(self, batches: Batches, schema: pa.Schema) -> Dataset:
        """Take a copy of rows that can be read only now."""

    def open(self, table: ArrowDataset) -> Dataset:
        """Let the tasks read what this process can."""
        return self.load(table.batches(), table.schema)

    def read_files(
        self, format: str, paths: Sequence[Location], schema: pa.Schema | None = None, *, recursive: bool = False
    ) -> Dataset | None:
        """Open files with a reader of the runner's own, if it has one for them."""
        return None

    def read_catalog(self, name: str) -> tuple[Dataset, Iterable[Location]]:
        """Return a table of Spark's catalog, and the folders of its files."""
        raise InputError(f"table:{name} is in Spark's catalog. Use --engine spark.")

    @abstractmethod
    def write(self, table: Dataset, folder: Location) -> None:
        """As Parquet."""

    @abstractmethod
    def collect(self, table: Dataset) -> Any:
        """Compute a table in a form that outlives the job: Arrow's table, or Spark's DataFrame."""

    # Steps: the parts of a job that are timed, and that users see

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        log.info("%s ...", name, extra={"step": name})
        start = time.perf_counter()
        self.steps.append(name)
        try:
            yield
        finally:
            self.steps.remove(name)
        self.seconds[name] = round(self.seconds.get(name, 0.0) + time.perf_counter() - start, 3)

    @contextmanager
    def beside(self, name: str, work: Callable[[], R]) -> Iterator["Future[R]"]:
        """Run a step in a thread of its own, so that its stages use the cores that this thread's leave idle."""
        with ThreadPoolExecutor(1, name) as pool:
            try:
                yield (result := pool.submit(self.step(name)(work)))
                result.result()
            except BaseException:
                self.cancel()
                raise

    @abstractmethod
    def progress(self) -> tuple[int, int]:
        """How many tasks of the running stages are done, and how many there are."""

    @abstractmethod
    def cancel(self) -> None:
        """Stop the job's running tasks."""

    @property
    def versions(self) -> dict[str, str | None]:
        return {"spark": None}

    @property
    def credentials(self) -> Mapping[str, str]:
        """The settings of its file systems, some of which are secret."""
        return {}

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.cancel()
        if not self.keeps_files and (folder := vars(self).get("folder")):  # if a stage has made it
            with suppress(OSError):
                folder.delete()


def _are_intact(parts: Sequence[Part]) -> bool:
    return all(part.is_intact() for part in parts)
