"""The protocol between the method's stages and whatever runs them."""

import logging
import shutil
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.datasets import ArrowDataset, Dataset
from hybridsim_spark.runtime.locations import Location
from hybridsim_spark.runtime.stages import Items, Reads, Shuffle, Shuffles, Stage
from hybridsim_spark.runtime.storage import Part, StoredTable, parts_in

log = logging.getLogger(__name__)

R = TypeVar("R")
Yielding = Callable[..., Batches]


class Runner(AbstractContextManager["Runner"]):
    """Runs the stages of one job. Use it in a `with` block, whose end stops all work and deletes the stored tables.

    `Stage` explains the arguments of `map`, `shuffle` and `stream`.
    """

    engine: ClassVar[str]
    is_local = True  # do all tasks run on this machine?
    survives_executor_loss = True

    def __init__(self) -> None:
        self.work_dir: str | None = None  # a folder for this job alone, to be named before its first stage
        self.seconds: dict[str, float] = {}
        self.steps: list[str] = []  # those that are running

    # Stages

    def map(
        self, name: str, function: Callable[..., R], items: Items, *, reads: Reads = (), rows: Shuffles = ()
    ) -> list[R]:
        """Run a stage now, and return the result of each task. Results must be small."""
        return self._run(Stage(name, function, items, reads, rows))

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
        return self._stream(Stage(name, function, items, reads, rows), schema)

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
        for part in parts_in(unneeded) if self.folder else ():
            Path(self.folder or "", part.name).unlink(missing_ok=True)

    def expect_python(self, seconds: Callable[[], float]) -> None:
        """Take notice that the coming stages hold Python's global lock. A task may call `seconds` for how long."""

    @property
    @abstractmethod
    def cores(self) -> int: ...

    @property
    @abstractmethod
    def folder(self) -> str | None:
        """Where all tasks find the stored tables, or None if those have to be brought to each."""

    # Inputs and results

    @abstractmethod
    def locate(self, path: str) -> Location: ...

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
        with ThreadPoolExecutor(1) as pool:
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
        if folder := vars(self).get("folder"):  # if a stage has made it
            shutil.rmtree(folder, ignore_errors=True)
