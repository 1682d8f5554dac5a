"""Opening Spark."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from types import MappingProxyType
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from hybridsim_spark.core.errors import InputError, RunError
from hybridsim_spark.runtime.spark.site import (
    is_local_master,
    running_session,
    site_defaults,
    site_master,
    under_spark_submit,
)
from hybridsim_spark.runtime.spark.workers import runs_locally

GIB = 2**30
MOST_HEAP = 31 * GIB  # from 32 GB, Java's references take twice the room
LOCAL_TRIES = 2


class Launch(NamedTuple):
    """How to start a session, if none is running."""

    settings: Mapping[str, str] = MappingProxyType({})
    jars: Sequence[str] = ()
    packages: str | None = None
    verbose: bool = False


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or the least limit of this process's control groups, as in a container."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # cgroup v1 or v2
        own = Path(group.lstrip("/"))
        files = (root / "sys/fs/cgroup" / controllers / folder / name for folder in (own, *own.parents))
        limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdecimal()]
    return min(limits)


def with_retries(master: str) -> str:
    """Spark gives a local task one try, unless the master names more. A worker that was killed deserves another."""
    found = re.fullmatch(r"local(?:\[(\*|\d+)\])?", master)
    return f"local[{found[1] or 1},{LOCAL_TRIES}]" if found else master


def local_defaults() -> dict[str, str]:
    """For a local JVM that the command starts itself. Spark's own defaults are a 1 GB heap and an open port."""
    return {
        "spark.driver.memory": f"{min(max(memory_limit() // 4, GIB), MOST_HEAP) >> 20}m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        # glibc would map each large array afresh. Without those page faults, listed pairs score 3 times as fast.
        "spark.executorEnv.MALLOC_MMAP_MAX_": "0",
        "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(GIB),
    }


@contextmanager
def session(launch: Launch, *, keep: bool = False) -> Iterator[SparkSession]:
    """Use the running session if there is one, and otherwise start one and, unless told to `keep` it, stop it after."""
    if running := running_session():
        yield running
        return
    spark = SparkSession.builder.getOrCreate() if keep and "SPARK_REMOTE" in os.environ else _start(launch)
    try:
        yield spark
    finally:
        if not keep:
            _stop(spark)


def _stop(spark: SparkSession) -> None:
    """PySpark would wait for its accumulator server's next poll: up to 1 s, and 0.5 s on average."""
    context: Any = spark.sparkContext
    server, context._accumulatorServer = context._accumulatorServer, None
    spark.stop()
    Thread(target=server.shutdown, daemon=True).start()


def _start(launch: Launch) -> SparkSession:
    given, site = dict(launch.settings), site_defaults()
    master = given.get("spark.master") or site_master() or "local[*]"
    if "SPARK_REMOTE" in os.environ or "spark.remote" in given or master.startswith("sc://"):
        raise InputError(
            "The command needs a classic Spark session. With Spark Connect, call hybrid_similarity from Python."
        )
    if not find_spec("py4j"):
        raise InputError(
            "This PySpark is only a client of Spark Connect, and cannot start Spark. "
            "Open a Connect session and call the Python functions, or install pyspark in place of pyspark-client."
        )
    defaults = {
        "spark.app.name": "hybridsim",
        "spark.log.level": "WARN" if launch.verbose else "OFF",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.execution.arrow.pyspark.enabled": "true",
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",  # as the embedded runner writes them
    }
    if not under_spark_submit():  # which has started the JVM already
        _require_java()
        if not launch.verbose:
            del defaults["spark.log.level"]
            defaults["spark.driver.defaultJavaOptions"] = (
                f"-Dlog4j2.configurationFile={Path(__file__).with_name('quiet.properties').as_uri()}"
            )
        if is_local_master(master):
            defaults |= local_defaults()
            given["spark.master"] = with_retries(master)
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        for key, extra in {"spark.jars": ",".join(launch.jars), "spark.jars.packages": launch.packages}.items():
            if extra:
                given[key] = ",".join(filter(None, [(site | given).get(key), extra]))
    try:
        settings: dict[str, Any] = {key: defaults[key] for key in defaults.keys() - site.keys()} | given
        spark = SparkSession.builder.config(map=settings).getOrCreate()
    except Exception as error:
        if launch.packages and "JAVA_GATEWAY_EXITED" in str(error):
            raise RunError(
                f"Spark could not fetch {launch.packages}. "
                "Download that JAR and its graphframes-graphx JAR, and name them with --jars."
            ) from None
        if "Could not parse Master URL" in str(error):
            raise InputError(
                f'Spark does not know the master "{master}". Try local[*], spark://host:7077 or yarn.'
            ) from None
        raise
    if runs_locally(spark) and not spark.sparkContext.getConf().contains("spark.sql.shuffle.partitions"):
        spark.conf.set("spark.sql.shuffle.partitions", 2 * spark.sparkContext.defaultParallelism)
    return spark


def _require_java() -> None:
    java = shutil.which("java", path=f"{os.environ['JAVA_HOME']}/bin" if os.environ.get("JAVA_HOME") else None)
    if not java:
        raise RunError(
            "This runs on Spark, which needs Java 17 or 21. "
            "Install it, as with `sudo apt-get install openjdk-17-jre-headless`, or set JAVA_HOME."
        )
