"""Starting and ending the programs that tests and benchmarks need, and fetching their JARs."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyspark

ROOT, SPARK = Path(__file__).parents[2], Path(pyspark.__file__).parent


def environment(**more: str) -> dict[str, str]:
    """That of a user's shell: nothing in it leads a new process to this one's JVM."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_")} | more


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition: Callable[[], object], seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, psutil.NoSuchProcess):  # what is watched may vanish in mid-look
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError


@contextmanager
def started(arguments: Sequence[object], log: Path, **variables: str) -> Iterator[psutil.Popen]:
    """Start a program, and at the end kill it with all that it has started."""
    with log.open("w") as file:
        program = psutil.Popen(
            list(map(str, arguments)), env=environment(**variables), stdout=file, stderr=file, cwd=log.parent
        )
    try:
        yield program
    finally:
        kill(program)
        program.wait()


def kill(program: psutil.Process) -> None:
    """With all that it has started."""
    with suppress(psutil.NoSuchProcess):
        for member in [program, *program.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def jars(*coordinates: str) -> list[str]:
    """Fetch JARs from Maven Central, without their dependencies, and return their paths."""
    paths = [ROOT / ".jars" / "{1}-{2}.jar".format(*name.split(":")) for name in coordinates]
    for name, path in zip(coordinates, paths, strict=True):
        if not path.exists():
            fetch = ["mvn", "-q", "dependency:copy", f"-Dartifact={name}", f"-DoutputDirectory={path.parent}"]
            subprocess.run(fetch, check=True, capture_output=True)
    return list(map(str, paths))


def hadoop_version() -> str:
    """That of the installed Spark."""
    return next(SPARK.glob("jars/hadoop-client-api-*")).stem.rpartition("-")[2]
