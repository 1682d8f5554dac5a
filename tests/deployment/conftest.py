"""Servers on loopback, and the JARs that they need."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from scripts.bench.generate import generate, write
from tests.command import ROOT, environment, hybridsim, process, table


def pytest_collection_modifyitems(items):
    for item in items:
        if "deployment" in item.path.parts:
            item.add_marker(pytest.mark.slow)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, psutil.NoSuchProcess):  # what is watched may vanish in mid-look
            if condition():
                return
        time.sleep(0.02)
    pytest.fail("timed out")


@contextmanager
def started(arguments, log, **variables):
    """Start a program, and at the end kill it with all that it has started."""
    with log.open("w") as file:
        program = psutil.Popen(
            list(map(str, arguments)),
            env=environment(**variables),
            stdout=file,
            stderr=subprocess.STDOUT,
            cwd=log.parent,
        )
    try:
        yield program
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [program, *program.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
        program.wait()


def jars(*coordinates):
    """Fetch JARs from Maven Central, without their dependencies. Return their paths, with commas."""
    paths = [ROOT / ".jars" / "{1}-{2}.jar".format(*name.split(":")) for name in coordinates]
    for name, path in zip(coordinates, paths, strict=True):
        if not path.exists():
            process("mvn", "-q", "dependency:copy", f"-Dartifact={name}", f"-DoutputDirectory={path.parent}")
    return ",".join(map(os.fspath, paths))


@pytest.fixture(scope="session")
def graph(tmp_path_factory):
    return write(tmp_path_factory.mktemp("graph"), *generate(2000))


@pytest.fixture(scope="session")
def flags(graph):
    """For a job of several blocks."""
    inputs = ["--vertices", graph / "vertices.parquet", "--edges", graph / "edges.parquet"]
    return [*inputs, "--content", "words", "--task-memory", 4]


@pytest.fixture(scope="session")
def local_rows(flags, tmp_path_factory):
    output = tmp_path_factory.mktemp("local")
    assert hybridsim("run", *flags, "--output", output, "--engine", "embedded") == 0
    return table(output)
