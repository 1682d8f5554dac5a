"""A standalone Spark cluster on loopback. Each worker has local folders of its own, as a machine would."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from scripts.servers.processes import SPARK, free_port, started, wait_until

VARIABLES = {"SPARK_HOME": str(SPARK), "PYSPARK_DRIVER_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}


class Standalone(NamedTuple):
    url: str
    workers: list[psutil.Process]
    local_dirs: list[Path]  # of each worker


@contextmanager
def standalone(folder: Path, workers: int = 2, cores: int = 1) -> Iterator[Standalone]:
    port = free_port()
    found = Standalone(f"spark://127.0.0.1:{port}", [], [folder / f"local{index}" for index in range(workers)])

    def daemon(name: str, kind: str, *arguments: object, **variables: str) -> AbstractContextManager[psutil.Popen]:
        command = [SPARK / "bin/spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1"]
        return started([*command, "--webui-port", free_port(), *arguments], folder / name, **VARIABLES, **variables)

    with ExitStack() as stack:
        no_rest = "-Dspark.master.rest.enabled=false"
        stack.enter_context(daemon("master", "master.Master", "--port", port, SPARK_MASTER_OPTS=no_rest))
        wait_until(lambda: "elected leader" in (folder / "master").read_text())
        for index, local in enumerate(found.local_dirs):
            sizes = ["--cores", cores, "--memory", "4g", "--work-dir", folder / f"work{index}"]
            worker = daemon(f"log{index}", "worker.Worker", *sizes, found.url, SPARK_LOCAL_DIRS=str(local))
            found.workers.append(stack.enter_context(worker))
        wait_until(lambda: (folder / "master").read_text().count("Registering worker") == workers)
        yield found
