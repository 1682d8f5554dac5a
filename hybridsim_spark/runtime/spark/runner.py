"""The runner for a cluster. Each stage is one `mapInArrow`, and Spark does the scheduling, shuffles and retries.

Where all workers see one folder, as on a single machine or a shared mount, they map the stored tables where those
lie. On S3 or HDFS, each machine first takes a copy of those parts that its tasks read. Where Python reaches neither,
Spark keeps the files, and brings each to the tasks that have declared it.
"""

import inspect
import json
import logging
import pickle
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property, partial, reduce
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import StorageLevel
from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from hybridsim_spark.core.arrays import numbers_in
from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.errors import InputError, RunError
from hybridsim_spark.runtime.blocks import MOST_BLOCK_ROWS, ranges
from hybridsim_spark.runtime.checkpoints import finished, recorded_rows, replayed
from hybridsim_spark.runtime.datasets import ArrowDataset, Dataset
from hybridsim_spark.runtime.locations import LocalPath, Location, is_local_path
from hybridsim_spark.runtime.runner import TABLES, Runner
from hybridsim_spark.runtime.schemas import conformed, write_parquet
from hybridsim_spark.runtime.spark import executor
from hybridsim_spark.runtime.spark.cluster import cores_for, hashing_to_each, setting
from hybridsim_spark.runtime.spark.datasets import SparkDataset, frame_of, from_arrow, struct_of
from hybridsim_spark.runtime.spark.executor import FILES, Body, Storage, as_result, as_rows, as_runs
from hybridsim_spark.runtime.spark.hadoop import hadoop_settings, located, matching
from hybridsim_spark.runtime.spark.workers import context_of, runs_locally, translated_errors
from hybridsim_spark.runtime.stages import OwnBlock, Shuffle, Stage, plainly
from hybridsim_spark.runtime.storage import Part, StoredTable, parts_in

log = logging.getLogger(__name__)

LONG_SECONDS = 5.0  # a job that is expected to take longer keeps its shuffled rows for another try
LOCAL_WAVES = 4  # on one machine, more tasks for each core than this only add their start-up
MOST_PARTITIONS = 20_000
BROADCAST_BYTES = 64 * 2**20
INHERITED = ("spark.jobGroup.id", "spark.job.tags", "spark.scheduler.pool")  # so that a caller can cancel all our jobs
TAGS, DESCRIPTION = "spark.job.tags", "spark.job.description"


class SparkRunner(Runner):
    engine = "spark"

    def __init__(self, spark: SparkSession, *, owns_session: bool = False) -> None:
        """The settings of a session that is not its own are left alone."""
        super().__init__()
        self.spark, self.context, self.owns_session = spark, context_of(spark), owns_session
        self.is_local = runs_locally(spark)
        self._kept: dict[Part, DataFrame] = {}
        self._copies: list[Path] = []
        self._dropped: frozenset[str] = frozenset()
        self._hashing_to_each = cache(partial(hashing_to_each, spark))
        self._tag = f"hybridsim-{uuid.uuid4().hex}"
        self._properties = {key: self.context.getLocalProperty(key) for key in INHERITED if self.context}
        self._properties[TAGS] = ",".join(filter(None, [self._properties.get(TAGS), self._tag]))

    def close(self) -> None:
        super().close()
        if (folder := vars(self).get("folder")) and not folder.local and not self.owns_session:
            with suppress(Exception):  # the JVM may be gone
                self._on_each_core("delete the copies", Storage(folder, self._tag, self.is_local).delete_copies)
        # The session may outlive the job. Without a folder, a cluster goes on serving the copies to new executors.
        for path in self._copies if self.is_local or self.work_dir else ():
            path.unlink(missing_ok=True)

    def _cores_for(self, seconds: float) -> int:
        return self._cores_at_hand if self.is_local else cores_for(self.spark, self._cores_at_hand, seconds)

    @property
    def _cores_at_hand(self) -> int:
        return self.context.defaultParallelism if self.context else self._remote_cores

    @property
    def survives_executor_loss(self) -> bool:  # type: ignore[override]
        return self.is_local or bool(self.work_dir) or _can_replicate()

    @property
    def versions(self) -> dict[str, str | None]:
        return {"spark": self.spark.version}

    @property
    def credentials(self) -> Mapping[str, str]:
        given = {name: value for name, value in self.context.getConf().getAll() if name.startswith("spark.hadoop.")}
        return given | matching(hadoop_settings(self.spark), r"^fs\.s3a\..*\.(key|token)$")

    @cached_property
    def folder(self) -> Location | None:
        found = self.work_dir and (self._reached_folder() if self.context else self._mounted_folder())
        if found:
            return found
        if self.context and self.is_local:
            return LocalPath(tempfile.mkdtemp(prefix="tables-", dir=_spark_folder()))
        if self.work_dir:
            log.warning("Spark carries the stored tables to each task, which is slower (docs/deployment.md).")
        return None

    def _reached_folder(self) -> Location | None:
        (probe := self.locate(f"{self.work_dir}/{TABLES}") / "probe").write(self._tag)
        found = self.reach(probe, to_write=True)
        if found and not found.local:
            log.info("Each machine copies the stored tables that it reads from %s.", found.parent)
        return found and found.parent

    def _mounted_folder(self) -> Location | None:
        """Under Connect, a path with no scheme may well be on HDFS. So Spark makes it, and the workers look for it."""
        path = f"{self.work_dir}/{TABLES}"
        if not is_local_path(path) or not path.startswith(("/", "file:")):
            return None
        self.spark.range(0).write.parquet(path)
        folder = LocalPath.of(path)
        return folder if all(self._on_each_core("look for the files", folder.is_folder)) else None

    def _run(self, stage: Stage) -> list[Any]:
        frame = self._planned(stage, as_result, executor.RESULTS)
        with self._job(stage.name):
            if self.folder:
                return _results(frame.collect())
            kept = self.keep(frame)
            results = _results(kept.where("file is null").collect())
        self._kept |= dict.fromkeys(parts_in(results), kept)
        return results

    def _stream(self, stage: Stage, schema: pa.Schema) -> Dataset:
        return SparkDataset(self._planned(stage, partial(as_rows, schema), schema))

    def _planned(self, stage: Stage, output: Callable[..., Batches], schema: pa.Schema) -> DataFrame:
        storage = Storage(self.folder, self._tag, self.is_local, self._dropped)
        if isinstance(stage.items, Dataset):
            assert not stage.shared_parts, "A stage over a dataset reads no stored table."
            body = Body(stage.function, stage.calling, None, stage.items.schema, output, storage)
            return _mapped(frame_of(stage.items), stage.name, body, schema)
        given = stage.rows[0].schema if stage.rows else None
        body = Body(stage.function, stage.calling, stage.items, given, output, storage)
        return _mapped(self._slots(stage, stage.items), stage.name, body, schema)

    def _slots(self, stage: Stage, items: Sequence[Any]) -> DataFrame:
        """A partition for each task, with a marker for each of its items, their shuffled rows, and any files."""
        copied = not self.folder and stage.shared_parts
        most = LOCAL_WAVES * self.cores if self.is_local else MOST_PARTITIONS
        if copied:  # every further task would be one more copy of the tables
            most = self._cores_for(float("inf"))
        count = max(1, min(len(items), most))
        files = [] if self.folder else self._files(stage, items, count)
        if not stage.rows and not files:
            # Dealt in turn, so that items in the order of their cost make even tasks.
            dealt = (
                f"explode(sequence(2 * id, {2 * len(items) - 2}L, {2 * count}L))" if len(items) > count else "2 * id"
            )
            slots = self.spark.range(0, count, 1, count).selectExpr(f"{dealt} as slot")
            return slots if items else slots.limit(0)
        inputs = [self.spark.range(0, len(items), 1, 1).selectExpr("int(2 * id) as slot", f"int(id % {count}) as task")]
        for shuffle in map(self._resumable, stage.shuffles):
            runs = pa.schema([("key", pa.int32()), *((field.name, pa.list_(field.type)) for field in shuffle.schema)])
            rows = self._planned(shuffle.stage, partial(as_runs, shuffle.schema), runs)
            inputs.append(rows.selectExpr("2 * key + 1 as slot", f"key % {count} as task", *shuffle.schema.names))
        union = reduce(lambda first, second: first.unionByName(second, allowMissingColumns=True), inputs + files)
        return self._partitioned(union, count).sortWithinPartitions("slot")

    def _partitioned(self, frame: DataFrame, count: int) -> DataFrame:
        """By `task`."""
        if hasattr(frame, "repartitionById"):
            return frame.repartitionById(count, "task")
        values = F.from_json(F.lit(json.dumps(self._hashing_to_each(count))), "array<int>")
        return frame.repartition(count, values[F.col("task")])

    def _resumable(self, shuffle: Shuffle) -> Shuffle:
        """Spark's own shuffle files end with the application, so the tasks of a long job store their rows too."""
        stage = shuffle.stage
        if not (stage.key and self.folder and self._is_long and isinstance(stage.items, Sequence)):
            return shuffle
        if (self.folder / stage.key).exists():
            check = Stage("check what an earlier try left", partial(finished, stage.key), range(len(stage.items)))
            if all(found := self._run(check)):
                return replace(shuffle, stage=Stage(stage.name, replayed, [parts for (parts,) in found]))
        return replace(shuffle, stage=replace(stage, calling=partial(recorded_rows, shuffle.schema, stage.key)))

    def _drop_shuffled(self, stage: Stage) -> None:
        for shuffle in stage.shuffles:
            if stage.key and self.folder and self._is_long:
                (self.folder / shuffle.stage.key).delete()
                self._drop_shuffled(shuffle.stage)

    @property
    def _is_long(self) -> bool:
        return self._expected_seconds > LONG_SECONDS * self.cores

    def drop(self, *unneeded: Any) -> None:
        super().drop(*unneeded)
        if self.folder and not self.folder.local:
            self._dropped |= {part.name for part in parts_in(unneeded)}

    def _files(self, stage: Stage, items: Sequence[Any], count: int) -> list[DataFrame]:
        """The rows of the files that a stage reads, with a copy for each task that has declared them."""
        readers = {part: set(range(count)) for part in stage.shared_parts}
        for key, item in enumerate(items):
            for part in stage.own_parts(item):
                readers.setdefault(part, set()).add(key % count)
        frames = []
        for kept in {id(frame): frame for frame in map(self._kept.__getitem__, readers)}.values():
            tasks = json.dumps({part.name: list(own) for part, own in readers.items() if self._kept[part] is kept})
            task = F.explode(F.from_json(F.lit(tasks), "map<string, array<int>>")[F.col("file")])
            frames.append(kept.select(F.lit(FILES).alias("slot"), task.alias("task"), "file", "offset", "data"))
        return frames

    def join(self, table: Dataset, keys: Mapping[str, str], ids: StoredTable, kind: pa.DataType) -> Dataset:
        schema, blocks = pa.schema({"number": pa.int32(), "id": kind}), ranges(len(ids), 4 * MOST_BLOCK_ROWS)
        numbers = frame_of(self.stream("list the ids", partial(_numbers, ids), blocks, schema, reads=[OwnBlock(ids)]))
        # Always hinted: Spark takes a Python stage's output to be as small as its input, and would broadcast it.
        allowed = setting(self.spark, "spark.sql.autoBroadcastJoinThreshold") != "-1"
        numbers = numbers.hint("broadcast" if allowed and ids.bytes + 12 * len(ids) <= BROADCAST_BYTES else "merge")
        frame = frame_of(table)
        for name, key in keys.items():
            frame = frame.join(numbers.toDF(name, "known"), F.col(key) == F.col("known"), "left").drop("known")
        return SparkDataset(frame)

    def keep(self, frame: DataFrame) -> DataFrame:
        """Compute `frame` now, and return it in a form that is never computed again.

        A cache would not do: once it is cleared, Spark would rerun a plan whose files may be gone.
        """
        if self.work_dir:
            path = f"{self.work_dir}/{uuid.uuid4().hex}"
            frame.write.parquet(path)
            return self.spark.read.schema(frame.schema).parquet(_literal(path))
        if not self.is_local and _can_replicate():
            return frame.localCheckpoint(storageLevel=StorageLevel.MEMORY_AND_DISK_2)
        return frame.localCheckpoint()

    def locate(self, path: str) -> Location:
        if not self.context:
            raise InputError("Under Spark Connect, a path cannot be read. Give spark.read's DataFrame, or table:NAME.")
        return located(self.spark, path)

    def reach(self, file: Location, *, to_write: bool = False) -> Location | None:
        if self.is_local and file.local:
            return file
        try:
            own = file.without_java()
            if own.size() != file.size():
                raise OSError("it finds another file there")
            faults = self._on_each_core("look for the files", partial(_fault_at, own, own.stamp(), to_write))
        except RunError:  # of the executors' Python itself
            raise
        except Exception as error:  # each client has its own
            faults = [str(error)]
        for fault in filter(None, faults):
            log.info("The executors' Python cannot use %s: %s.", file.parent, fault.splitlines()[0].rstrip(". "))
            return None
        return own

    def _on_each_core(self, name: str, function: Callable[[], Any]) -> list[Any]:
        """Spark deals so many tasks out to all its idle executors."""
        count, storage = self._cores_at_hand, Storage(None, self._tag, self.is_local)
        body = Body(lambda _: function(), plainly, None, pa.schema([]), as_result, storage)
        with self._job(name):
            return _results(_mapped(self.spark.range(0, count, 1, count), name, body, executor.RESULTS).collect())

    def scratch(self) -> AbstractContextManager[str]:
        return tempfile.TemporaryDirectory(dir=_spark_folder())

    def load(self, batches: Batches, schema: pa.Schema) -> Dataset:
        if not self.context:
            rows = pa.Table.from_batches((conformed(batch, schema) for batch in batches), schema)
            return SparkDataset(from_arrow(self.spark, rows))
        self._copies.append(path := Path(_spark_folder(), f"input-{uuid.uuid4().hex}.parquet"))
        write_parquet(batches, schema, path)
        shared: Location = LocalPath(path)
        if not self.is_local:
            if not self.work_dir:
                self.context.addFile(str(path))
                groups = range(pq.read_metadata(path).num_row_groups)
                return self.stream("read the copy", partial(_row_group, path.name), groups, schema)
            (shared := self.locate(self.work_dir) / path.name).upload(path)
        return SparkDataset(self.spark.read.schema(struct_of(schema)).parquet(_literal(shared.url)))

    def open(self, table: ArrowDataset) -> Dataset:
        if not table.portable:
            return super().open(table)
        return self.stream("read the files", lambda partition: partition.call(), table.partitions, table.schema)

    def read_files(
        self, format: str, paths: Sequence[Location], schema: pa.Schema | None = None, *, recursive: bool = False
    ) -> Dataset | None:
        if format == "Delta":
            connected = "Delta" in setting(self.spark, "spark.sql.extensions")
            return SparkDataset(self.spark.read.load(paths[0].url, "delta")) if connected else None
        reader = self.spark.read.schema(struct_of(schema)) if schema else self.spark.read.option("mergeSchema", True)
        return SparkDataset(reader.load([_literal(path.url) for path in paths], format, recursiveFileLookup=recursive))

    def read_catalog(self, name: str) -> tuple[Dataset, Iterable[Location]]:
        try:
            frame = self.spark.table(name)
            _ = frame.schema  # Connect analyses a plan only when it is asked
        except (AnalysisException, ParseException):
            raise InputError(
                f"The catalog has no table:{name}. Check the name, and that Spark is set up for your catalog, such as "
                "with --conf spark.sql.catalogImplementation=hive."
            ) from None

        def folders() -> Iterator[Location]:
            yield from map(self.locate, {unquote(file.rpartition("/")[0]) for file in frame.inputFiles()})

        return SparkDataset(frame), folders()

    def write(self, table: Dataset, folder: Location) -> None:
        with self._job(f"write {folder.name}"):
            frame_of(table).write.parquet(folder.url)

    def collect(self, table: Dataset) -> DataFrame:
        with self._job("keep the result"):
            return self.keep(frame_of(table))

    def progress(self) -> tuple[int, int]:
        tracker = self.context and self.context.statusTracker()
        stages = [info for id in (tracker.getActiveStageIds() if tracker else ()) if (info := tracker.getStageInfo(id))]
        return sum(info.numCompletedTasks for info in stages), sum(info.numTasks for info in stages)

    def cancel(self) -> None:
        with suppress(Exception):  # the JVM may be gone, which is then the error to report
            self.context.cancelJobsWithTag(self._tag)

    @contextmanager
    def _job(self, name: str) -> Iterator[None]:
        """Give this thread's jobs their name in the Spark UI, and the caller's properties."""
        properties = self._properties | {DESCRIPTION: f"hybridsim: {name}"} if self.context else {}
        with ExitStack() as undo, translated_errors():
            for key, value in properties.items():
                undo.callback(self.context.setLocalProperty, key, self.context.getLocalProperty(key))
                self.context.setLocalProperty(key, value)
            yield

    @cached_property
    def _remote_cores(self) -> int:
        """Connect does not tell, but it cuts a range into a partition for each core."""
        return self.spark.range(MOST_PARTITIONS).select(F.spark_partition_id()).distinct().count()


def _mapped(frame: DataFrame, name: str, body: Body, schema: pa.Schema) -> DataFrame:
    def stage(batches: Batches) -> Iterator[pa.RecordBatch]:
        return body(batches)

    stage.__name__ = name  # which the Spark UI shows
    return frame.mapInArrow(stage, struct_of(schema))


def _results(rows: Iterable[Any]) -> list[Any]:
    results = [pickle.loads(row.data) for row in sorted(rows, key=lambda row: row.key)]
    for error in (result for result in results if isinstance(result, InputError)):
        raise error
    return results


def _fault_at(file: Location, stamp: str, to_write: bool) -> str | None:
    """Nothing is written unless the file shows this to be the right place."""
    try:
        if file.stamp() != stamp:
            return "it finds another file there"
        if to_write and file.parent:
            (trial := file.parent / uuid.uuid4().hex).write("")
            trial.delete()
    except Exception as error:
        return str(error) or repr(error)
    return None


def _numbers(ids: StoredTable, block: range) -> Batches:
    yield pa.record_batch({"number": numbers_in(block), "id": ids.slice(block, ["id"])["id"]})


def _row_group(name: str, index: int) -> Batches:
    with pq.ParquetFile(Path(_spark_folder(), name)) as file:
        yield from file.iter_batches(row_groups=[index])


def _spark_folder() -> str:
    """It follows spark.local.dir, and Spark clears it, even after a crash of Python."""
    from pyspark import SparkFiles  # which a client of Connect may lack

    return SparkFiles.getRootDirectory()


def _literal(path: str) -> str:
    """Escape a path for Spark's readers, which take every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


def _can_replicate() -> bool:
    """Spark 4 can keep a local checkpoint on two executors."""
    return "storageLevel" in inspect.signature(DataFrame.localCheckpoint).parameters
