"""Materialising and timing the stages of a job."""

import logging
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

log = logging.getLogger(__name__)


def is_local(spark: SparkSession) -> bool:
    """Whether the tasks run in the driver's own JVM."""
    master = spark.conf.get("spark.master", "") or ""
    return master == "local" or master.startswith("local[")


def literal(path: str) -> str:
    """Escape a path for Spark's readers, which take every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


class Stages:
    """The one place where intermediate results are stored."""

    def __init__(self, spark: SparkSession, folder: str | None = None) -> None:
        """`folder` is for this job alone, and all executors reach it."""
        self.spark = spark
        self.seconds: dict[str, float] = {}
        self.folder = folder
        self.has_checkpoint_folder = False  # set by a caller that owns the session, and has given it one
        self._local = is_local(spark)
        self._cached: list[DataFrame] = []

    def keep(self, frame: DataFrame, *, iterative: bool = False) -> DataFrame:
        """Compute `frame` now, and return it in a form that is not computed again.

        Files outlive any executor. Without a folder for them, a local checkpoint is as safe where the
        driver is the only executor. On a cluster, a cache can be rebuilt after a loss, but it keeps
        its whole plan, which an `iterative` stage would double each time.
        """
        if self.folder:
            path = f"{self.folder}/{uuid.uuid4().hex}"
            frame.write.parquet(path)
            return self.spark.read.schema(frame.schema).parquet(literal(path))
        if self._local or iterative:
            return frame.localCheckpoint()
        self._cached.append(frame.persist(StorageLevel.MEMORY_AND_DISK))
        frame.count()
        return frame

    def result(self, frame: DataFrame) -> DataFrame:
        """Like `keep`, for what is handed to the caller and so outlives `release`."""
        kept = self.keep(frame)
        self._cached = [cached for cached in self._cached if cached is not kept]
        return kept

    def release(self) -> None:
        """Drop the caches. Spark drops a local checkpoint by itself once nothing refers to it."""
        while self._cached:
            self._cached.pop().unpersist()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Announce a step, and add its time to `seconds`."""
        log.info("%s ...", name, extra={"step": name})
        start = time.perf_counter()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0.0) + time.perf_counter() - start, 3)
