"""YARN with HDFS, in cluster mode, as an ordinary user."""

import sys
from pathlib import Path

import pandas as pd
import pytest

from scripts.bench.generate import generate, write
from scripts.servers.events import logged_events, logged_in
from scripts.servers.hadoop import USER, hadoop
from scripts.servers.processes import SPARK
from scripts.servers.standalone import VARIABLES
from tests.command import HYBRIDSIM, hybridsim, process, report, table
from tests.deployment.test_standalone import submit

HOME = f"/user/{USER}"


@pytest.fixture(scope="module")
def yarn(tmp_path_factory):
    with hadoop(tmp_path_factory.mktemp("hadoop")) as found:
        yield found


@pytest.fixture
def hdfs(yarn, monkeypatch):
    from hdfs_native.fsspec import HdfsFileSystem

    monkeypatch.setenv("HADOOP_USER_NAME", USER)
    return HdfsFileSystem(yarn.url.removeprefix("hdfs://"))


def test_a_job_in_cluster_mode_asks_for_more_executors(yarn, hdfs, tmp_path):
    graph = write(tmp_path / "graph", *generate(20_000))
    for name in ("vertices", "edges"):
        hdfs.put_file(graph / f"{name}.parquet", f"{HOME}/{name}.parquet")
    settings = {
        "submit.deployMode": "cluster",
        "yarn.jars": f"local:{SPARK}/jars/*",
        "yarn.maxAppAttempts": 1,
        "pyspark.python": sys.executable,
        "dynamicAllocation.enabled": "true",
        "dynamicAllocation.initialExecutors": 1,
        "dynamicAllocation.maxExecutors": 2,
        **{
            f"{where}.{name}": value for where in ("executorEnv", "yarn.appMasterEnv") for name, value in _own().items()
        },
    }
    options = [*(f"--conf=spark.{name}={value}" for name, value in settings.items()), *logged_in(tmp_path / "events")]
    paths = "--vertices=vertices.parquet", "--edges=edges.parquet", "--output=out"  # in the user's home

    process(
        *submit("yarn", tmp_path, *paths, "--content=words", "--index", settings=options), **VARIABLES, **yarn.variables
    )

    hdfs.get(f"{HOME}/out", str(tmp_path / "out"), recursive=True)
    inputs = (f"--{name}={graph}/{name}.parquet" for name in ("vertices", "edges"))
    assert hybridsim("run", *inputs, "--content=words", "--engine=embedded", "--output", tmp_path / "local") == 0
    pd.testing.assert_frame_equal(table(tmp_path / "out"), table(tmp_path / "local"), check_exact=True)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"combined", "index", "report.json"}
    assert report(tmp_path / "out")["stored_tables"] == "copied"
    assert len({task["Task Info"]["Executor ID"] for task in logged_events(tmp_path / "events", "TaskEnd")}) == 2
    answers = (
        process(*HYBRIDSIM, "query", own, "--id=7", **yarn.variables)
        for own in (f"{yarn.url}{HOME}/out", tmp_path / "out")
    )
    assert next(answers) == next(answers)


def _own():
    """The containers stay on loopback, and share this user's compiled kernels."""
    return {"SPARK_LOCAL_IP": "127.0.0.1", "XDG_CACHE_HOME": Path.home() / ".cache"}


def test_a_folder_of_another_user_is_refused_in_one_line(yarn, flags):
    paths = (f"file:{flag}" if isinstance(flag, Path) else flag for flag in flags)

    printed = process(*HYBRIDSIM, "run", *paths, "--output=/out", status=2, **yarn.variables)

    assert f"Permission denied: user={USER}" in printed.splitlines()[-1]
    assert "Traceback" not in printed
