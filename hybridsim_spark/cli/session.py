"""Opening Spark."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import Any

from pyspark.sql import SparkSession

from hybridsim_spark.cli.classdata import ClassData
from hybridsim_spark.cli.config import CommandSettings
from hybridsim_spark.core.errors import InputError, RunError
from hybridsim_spark.runtime.spark.stages import is_local

GIB = 2**30
MOST_HEAP = 31 * GIB  # from 32 GB, Java's references take twice the room
LOCAL_TRIES = 2
DAEMON = "hybridsim_spark.runtime.spark.daemon"
JAVA_OPTIONS = (
    # Few, long tasks want throughput. Spark loads so many classes that the default room costs full collections.
    "-XX:+UseParallelGC -XX:MetaspaceSize=256m -XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages "
    # With its own thresholds, the optimising compiler spends a whole core on Spark's planner through a short run.
    "-XX:Tier4InvocationThreshold=200000 -XX:Tier4MinInvocationThreshold=20000 "
    "-XX:Tier4CompileThreshold=400000 -XX:Tier4BackEdgeThreshold=800000"
)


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
        "spark.driver.extraJavaOptions": JAVA_OPTIONS,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.python.daemon.module": DAEMON,
        # glibc would map each large array afresh. Without those page faults, listed pairs score 3 times as fast.
        "spark.executorEnv.MALLOC_MMAP_MAX_": "0",
        "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(GIB),
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
    }


@contextmanager
def session(settings: CommandSettings, packages: str | None = None, *, keep: bool = False) -> Iterator[SparkSession]:
    """Use the running session if there is one, and otherwise start one and, unless told to `keep` it, stop it after."""
    if running := SparkSession.getActiveSession():
        yield running
        return
    spark, class_data = _start(settings, packages)
    try:
        if is_local(spark) and not spark.sparkContext.getConf().contains("spark.sql.shuffle.partitions"):
            spark.conf.set("spark.sql.shuffle.partitions", 2 * spark.sparkContext.defaultParallelism)
        yield spark
        if class_data:
            class_data.dump(spark)
    finally:
        if not keep:
            _stop(spark)


def _stop(spark: SparkSession) -> None:
    """PySpark would wait for its accumulator server's next poll: up to 1 s, and 0.5 s on average."""
    context: Any = spark.sparkContext
    server, context._accumulatorServer = context._accumulatorServer, None
    spark.stop()
    Thread(target=server.shutdown, daemon=True).start()


@contextmanager
def early_daemon(spark: SparkSession) -> Iterator[None]:
    """Start the workers' daemon during the first steps, which need no Python and leave a core idle."""
    with ThreadPoolExecutor(1) as pool:
        if spark.conf.get("spark.python.daemon.module", None) == DAEMON:
            # Its outcome is not read: the first real task would meet the same fault, and report it.
            pool.submit(lambda: spark.range(0, 1, 1, 1).mapInArrow(lambda batches: batches, "id long").collect())
        yield


def _start(settings: CommandSettings, packages: str | None) -> tuple[SparkSession, ClassData | None]:
    given = {name: str(value) for name, value in settings.spark.items()} | (
        {"spark.master": settings.master} if settings.master else {}
    )
    site = _site_defaults()
    master = (site | given).get("spark.master", os.environ.get("MASTER", "local[*]"))
    if "SPARK_REMOTE" in os.environ or "spark.remote" in given or master.startswith("sc://"):
        raise InputError(
            "The command needs a classic Spark session. With Spark Connect, call hybrid_similarity from Python."
        )
    defaults = {
        "spark.app.name": "hybridsim",
        "spark.log.level": "WARN" if settings.verbose else "OFF",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.execution.arrow.pyspark.enabled": "true",
    }
    class_data = None
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # under spark-submit, the JVM is already running
        java = _java()
        if not settings.verbose:
            del defaults["spark.log.level"]
            defaults["spark.driver.defaultJavaOptions"] = (
                f"-Dlog4j2.configurationFile={Path(__file__).with_name('quiet.properties').as_uri()}"
            )
        if master == "local" or master.startswith("local["):
            defaults |= local_defaults()
            if class_data := ClassData.of(java):
                defaults["spark.driver.extraJavaOptions"] += f" {class_data.java_options}"
            if "--master" not in os.environ.get("PYSPARK_SUBMIT_ARGS", ""):
                given["spark.master"] = with_retries(master)
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        for key, extra in {"spark.jars": ",".join(settings.jars), "spark.jars.packages": packages}.items():
            if extra:
                given[key] = ",".join(filter(None, [(site | given).get(key), extra]))
    try:
        return SparkSession.builder.config(
            map={**{key: defaults[key] for key in defaults.keys() - site.keys()}, **given}
        ).getOrCreate(), class_data
    except Exception as error:
        if packages and "JAVA_GATEWAY_EXITED" in str(error):
            raise RunError(
                f"Spark could not fetch {packages}. "
                "Download that JAR and its graphframes-graphx JAR, and name them with --jars."
            ) from None
        if "Could not parse Master URL" in str(error):
            raise InputError(
                f'Spark does not know the master "{master}". Try local[*], spark://host:7077 or yarn.'
            ) from None
        raise


def _site_defaults() -> dict[str, str]:
    """What spark-defaults.conf sets, which our own defaults must not override."""
    folder = os.environ.get("SPARK_CONF_DIR") or Path(os.environ.get("SPARK_HOME", "/nonexistent"), "conf")
    path = Path(folder, "spark-defaults.conf")
    lines = path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
    entries = (line.replace("=", " ", 1).split(None, 1) for line in lines if line.strip().startswith("spark."))
    return {entry[0]: entry[-1].strip() for entry in entries}


def _java() -> Path:
    java = shutil.which("java", path=f"{os.environ['JAVA_HOME']}/bin" if os.environ.get("JAVA_HOME") else None)
    if not java:
        raise RunError(
            "Spark needs Java 17 or 21. "
            "Install it, as with `sudo apt-get install openjdk-17-jre-headless`, or set JAVA_HOME."
        )
    return Path(java)
