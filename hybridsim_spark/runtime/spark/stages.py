"""Naming, timing and materialising the stages of a job."""

import inspect
import logging
import re
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

log = logging.getLogger(__name__)

R = TypeVar("R")

INHERITED = ("spark.jobGroup.id", "spark.job.tags", "spark.scheduler.pool")  # so that a caller can cancel all our jobs


def context_of(spark: SparkSession) -> Any:
    """The SparkContext, or None under Spark Connect."""
    return None if type(spark).__module__.startswith("pyspark.sql.connect") else spark.sparkContext


def is_local(spark: SparkSession) -> bool:
    """Whether the tasks run in the driver's own JVM."""
    master = spark.conf.get("spark.master", "") or ""
    return master == "local" or master.startswith("local[")


def literal(path: str) -> str:
    """Escape a path for Spark's readers, which take every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


class Stages:
    """The one place where DataFrames are materialised."""

    def __init__(self, spark: SparkSession, folder: str | None = None) -> None:
        """`folder` is for this job alone, and all executors reach it."""
        self.spark = spark
        self.seconds: dict[str, float] = {}
        self.folder = folder
        self.has_checkpoint_folder = False  # set by a caller that owns the session, and has given it one
        self.local = is_local(spark)

    @property
    def survives_executor_loss(self) -> bool:
        return self.local or bool(self.folder) or _can_replicate()

    def keep(self, frame: DataFrame) -> DataFrame:
        """Compute `frame` now, and return it in a form that is never computed again.

        A cache would not do: once it is cleared, Spark would rerun a plan whose files may be gone.
        """
        if self.folder:
            path = f"{self.folder}/{uuid.uuid4().hex}"
            frame.write.parquet(path)
            return self.spark.read.schema(frame.schema).parquet(literal(path))
        if not self.local and _can_replicate():
            return frame.localCheckpoint(storageLevel=StorageLevel.MEMORY_AND_DISK_2)
        return frame.localCheckpoint()

    @contextmanager
    def beside(self, name: str, work: Callable[[], R]) -> Iterator["Future[R]"]:
        """Run a step in a thread of its own, so that its jobs use the cores that this thread's leave idle."""
        context = context_of(self.spark)
        inherited = {key: context.getLocalProperty(key) for key in INHERITED} if context else {}

        def run() -> R:
            for key, value in inherited.items():
                context.setLocalProperty(key, value)
            with self.step(name):
                return work()

        with ThreadPoolExecutor(1) as pool:
            yield pool.submit(run)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Announce a step, and add its time to `seconds`."""
        log.info("%s ...", name, extra={"step": name})
        start = time.perf_counter()
        with self.named(name):
            yield
        self.seconds[name] = round(self.seconds.get(name, 0.0) + time.perf_counter() - start, 3)

    @contextmanager
    def named(self, name: str) -> Iterator[None]:
        """Give this thread's jobs and stages a name in the Spark UI."""
        context, key = context_of(self.spark), "spark.job.description"
        if not context:
            yield
            return
        before = context.getLocalProperty(key)
        context.setLocalProperty(key, f"hybridsim: {name}")
        try:
            yield
        finally:
            context.setLocalProperty(key, before)


def _can_replicate() -> bool:
    """Spark 4 can keep a local checkpoint on two executors."""
    return "storageLevel" in inspect.signature(DataFrame.localCheckpoint).parameters
