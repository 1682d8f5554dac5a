"""Running a function on each of some items as one Spark stage, with or without rows that are shuffled to it.

The functions read and write stored tables. Where all workers see one folder, as on a single machine or a
shared mount, they map its files where they lie. Elsewhere Spark keeps the files, and brings them to each task.
"""

import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, TypeVar

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.spark import executor
from hybridsim_spark.runtime.spark.executor import FILES, Body, as_result, as_rows, as_runs, parts_in
from hybridsim_spark.runtime.spark.stages import Stages, context_of
from hybridsim_spark.runtime.storage import Part

R = TypeVar("R")

RESULTS = from_arrow_schema(executor.RESULTS)
LOCAL_WAVES = 4  # on one machine, more tasks for each core than this only add their start-up
MOST_PARTITIONS = 20_000


@dataclass(frozen=True)
class Keyed:
    """Rows on their way to a shuffle. The column `key` is the index of the item that each is for."""

    frame: DataFrame
    columns: tuple[str, ...]
    in_runs: bool = False  # is each row a run of rows, with an array for each column?

    def __add__(self, other: "Keyed") -> "Keyed":
        return Keyed(self.frame.unionByName(other.frame), self.columns, self.in_runs)


class Tasks:
    """Use it in a `with` block, whose end deletes the stored tables."""

    def __init__(self, stages: Stages) -> None:
        self.stages, self.spark = stages, stages.spark
        self._context = context_of(self.spark)
        self._kept: dict[Part, DataFrame] = {}
        self.folder = self._shared_folder()

    def __enter__(self) -> "Tasks":
        return self

    def __exit__(self, *error: object) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def cores(self) -> int:
        """The cluster's, now: executors may still be joining."""
        return self._context.defaultParallelism if self._context else self._remote_cores

    def run(self, name: str, function: Callable[..., R], items: Sequence[Any], rows: Keyed | None = None) -> list[R]:
        """Return `function(item)`, or `function(item, batches of its rows)`, for each item. Results must be small."""
        return self._collect(name, self._stage(name, function, items, rows, as_result, RESULTS)) if items else []

    def call(self, name: str, function: Callable[..., R], *arguments: Any) -> R:
        """Run one call where the stored tables can be read."""
        return self.run(name, lambda _: function(*arguments), [None])[0]

    def scan(self, name: str, function: Callable[[Batches], R], frame: DataFrame) -> list[R]:
        """Return `function(batches)` for each partition of a DataFrame. It may write parts, but reads none."""
        body = Body(function, None, None, False, as_result, self.folder)
        return self._collect(name, frame.mapInArrow(_named(name, body), RESULTS))

    def rows(
        self, name: str, function: Callable[..., Batches], items: Sequence[Any], schema: str | T.StructType,
        rows: Keyed | None = None,
    ) -> DataFrame:  # fmt: skip
        """Like `run`, for a function that yields Arrow batches of `schema`. Nothing is computed yet."""
        return self._stage(name, function, items, rows, as_rows, schema)

    def keyed(
        self, name: str, function: Callable[..., Batches], items: Sequence[Any], schema: str, rows: Keyed | None = None
    ) -> Keyed:
        """Like `rows`, for batches with a `key` beside the plain columns of `schema`, to be shuffled by it."""
        kinds = dict(column.split() for column in schema.split(","))
        runs = ", ".join(["key int", *(f"{column} array<{kind}>" for column, kind in kinds.items())])
        return Keyed(self._stage(name, function, items, rows, as_runs, runs), tuple(kinds), in_runs=True)

    def drop(self, *unneeded: Any) -> None:
        """Free the files of stored tables before the job ends."""
        for part in parts_in(unneeded):
            self._kept.pop(part, None)
            if self.folder:
                Path(self.folder, part.name).unlink(missing_ok=True)

    def _stage(
        self, name: str, function: Callable[..., Any], items: Sequence[Any], rows: Keyed | None, output: Any,
        schema: str | T.StructType,
    ) -> DataFrame:  # fmt: skip
        body = Body(function, items, rows.columns if rows else None, bool(rows and rows.in_runs), output, self.folder)
        files = self._files(body)
        most = self.cores if files else LOCAL_WAVES * self.cores if self.stages.local else MOST_PARTITIONS
        count = max(1, min(len(items), most))
        if not rows and not files:
            # Dealt in turn, so that items in the order of their cost make even tasks.
            slots = self.spark.range(0, count, 1, count).selectExpr(
                f"explode(sequence(2 * id, {2 * len(items) - 2}L, {2 * count}L)) as slot"
                if len(items) > count
                else "2 * id as slot"
            )
            return (slots if items else slots.limit(0)).mapInArrow(_named(name, body), schema)
        markers = self.spark.range(0, len(items), 1, 1).selectExpr("int(2 * id) as slot", f"int(id % {count}) as task")
        inputs = [markers]
        if rows:
            inputs.append(
                rows.frame.selectExpr("int(2 * key + 1) as slot", f"int(key % {count}) as task", *rows.columns)
            )
        copies = f"{FILES} as slot", f"explode(sequence(0, {count - 1})) as task", "file", "`offset`", "data"
        inputs += [frame.selectExpr(*copies) for frame in files]
        union = reduce(lambda first, second: first.unionByName(second, allowMissingColumns=True), inputs)
        return _partitioned(union, count).sortWithinPartitions("slot").mapInArrow(_named(name, body), schema)

    def _files(self, body: Body) -> list[DataFrame]:
        """The rows of the files that a stage reads, where Spark has to bring them."""
        names: dict[int, tuple[DataFrame, list[str]]] = {}
        for part in () if self.folder else parts_in(body):
            names.setdefault(id(self._kept[part]), (self._kept[part], []))[1].append(part.name)
        return [frame.where(F.col("file").isin(wanted)) for frame, wanted in names.values()]

    def _collect(self, name: str, frame: DataFrame) -> list[Any]:
        with self.stages.named(name):
            if self.folder:
                return _results(frame.collect())
            kept = self.stages.keep(frame)
            results = _results(kept.where("file is null").collect())
        self._kept |= dict.fromkeys(parts_in(results), kept)
        return results

    def _shared_folder(self) -> str | None:
        """A new folder that Python sees on all executors, if there is one."""
        given = self.stages.folder
        path = (
            given and "://" not in given.removeprefix("file://") and given.removeprefix("file://").removeprefix("file:")
        )
        if self._context and self.stages.local:
            from pyspark import SparkFiles

            root = Path(path or SparkFiles.getRootDirectory())  # which Spark clears, even after a crash of Python
            root.mkdir(parents=True, exist_ok=True)
            return tempfile.mkdtemp(prefix="tables-", dir=root.absolute())
        if not path:
            return None
        # A path with no scheme may well be on HDFS. So Spark makes the folder, and the workers look for it.
        folder, probes = f"{path}/tables", self.spark.range(0, self.cores, 1, self.cores)
        self.spark.range(0).write.parquet(f"{given}/tables")
        look = Body(partial(_sees, folder), None, None, False, as_result, folder)
        return folder if all(_results(probes.mapInArrow(_named("find the folder", look), RESULTS).collect())) else None

    @cached_property
    def _remote_cores(self) -> int:
        """Connect does not tell, but it cuts a range into a partition for each core."""
        return self.spark.range(MOST_PARTITIONS).select(F.spark_partition_id()).distinct().count()


def _sees(folder: str, batches: Batches) -> bool:
    return Path(folder).is_absolute() and Path(folder).is_dir()


def _results(rows: Iterable[Any]) -> list[Any]:
    results = [pickle.loads(row.data) for row in sorted(rows, key=lambda row: row.key)]
    for error in (result for result in results if isinstance(result, InputError)):
        raise error
    return results


def _named(name: str, body: Body) -> Callable[[Batches], Iterator[Any]]:
    """The Spark UI shows a Python stage under its function's name."""

    def stage(batches: Batches) -> Iterator[Any]:
        return body(batches)

    stage.__name__ = name
    return stage


def _partitioned(frame: DataFrame, count: int) -> DataFrame:
    if hasattr(frame, "repartitionById"):
        return frame.repartitionById(count, "task")
    return frame.repartition(4 * count - 3, "task")  # spare partitions, so that hashing seldom puts two tasks in one
