"""A master and two workers, whose Python has the dependencies but not the package."""

import json
import re
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd

from hybridsim_spark import hybrid_similarity
from scripts.servers.processes import SPARK, kill, started, wait_until
from scripts.servers.standalone import VARIABLES
from tests.command import ROOT, process, report, table
from tests.graphs import rows_of

LIBRARY_CALL = """
import json, logging, sys
from pyspark.sql import SparkSession
from hybridsim_spark import hybrid_similarity

graph, output, config, settings = sys.argv[1:]
logging.basicConfig(level=logging.INFO)
spark = SparkSession.builder.config(map=json.loads(config)).getOrCreate()
tables = [spark.read.parquet(f"{graph}/{name}.parquet") for name in ("vertices", "edges")]
found = hybrid_similarity(*tables, content="words", task_memory=4, **json.loads(settings))
found.toPandas().to_parquet(f"{output}/combined")
"""
TWO_STAGES = """
import json, pathlib, sys, time, uuid
import pyarrow as pa
from pyspark.sql import SparkSession
from hybridsim_spark.runtime.spark.runner import SparkRunner
from hybridsim_spark.runtime.spark.workers import importable

folder, config = pathlib.Path(sys.argv[1]), json.loads(sys.argv[2])

def spread(item):
    (folder / f"spread-{uuid.uuid4()}").touch()
    time.sleep(0.5)
    yield pa.record_batch({"key": range(6), "value": [item] * 6})

def total(item, batches):
    (folder / "second stage").touch()
    while not (folder / "lost").exists():
        time.sleep(0.1)
    return sum(sum(batch["value"].to_pylist()) for batch in batches)

spark = SparkSession.builder.config(map=config).getOrCreate()
with importable(spark), SparkRunner(spark) as runner:
    runner.work_dir = str(folder / "work")
    runner.resume("a job")
    runner.expect(1e6)
    rows = runner.shuffle("spread", spread, range(8), pa.schema({"value": pa.int64()}))
    print(runner.map("total", total, range(6), rows=[rows]))
"""
SMALL = {"spark.executor.memory": "1g", "spark.sql.shuffle.partitions": "2", "spark.ui.enabled": "false"}


def python_without(folder, *packages):
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in packages):
            (site / entry.name).symlink_to(entry)
    return str(folder / "bin/python")


def submit(url, folder, *flags, script="similarity", settings=()):
    process(sys.executable, "scripts/build_archive.py", folder / "package.zip")
    small = [f"--conf={name}={value}" for name, value in SMALL.items()]
    options = ["--master", url, *small, *settings, "--py-files", folder / "package.zip"]
    return [SPARK / "bin/spark-submit", *options, ROOT / f"jobs/{script}.py", *flags]


def lose_an_executor(cluster, *, in_mid_task=True):
    """With its local files."""
    (executor,) = (child for child in cluster.workers[0].children() if child.name() == "java")
    wait_until(lambda: not in_mid_task or any(own.status() == "running" for own in executor.children(recursive=True)))
    files = list(cluster.local_dirs[0].glob("*/*/*"))
    kill(executor)
    for folder in files:
        shutil.rmtree(folder, ignore_errors=True)


def test_the_finished_tasks_of_a_lost_executor_are_not_computed_again(cluster, tmp_path):
    settings, log = (
        SMALL | {"spark.master": cluster.url, "spark.scheduler.minRegisteredResourcesRatio": 1},
        tmp_path / "log",
    )
    command = [sys.executable, "-c", TWO_STAGES, tmp_path, json.dumps(settings | {"spark.cores.max": 2})]

    with started(command, log, PYSPARK_PYTHON=sys.executable, **VARIABLES) as job:
        wait_until(lambda: (tmp_path / "second stage").exists() or job.poll() is not None)
        lose_an_executor(cluster, in_mid_task=False)
        (tmp_path / "lost").touch()
        assert job.wait(300) == 0, log.read_text()

    assert str([28] * 6) in log.read_text()
    assert "FetchFailed" in log.read_text()
    assert len(list(tmp_path.glob("spread-*"))) == 8


def test_spark_submit_survives_the_loss_of_an_executor(cluster, flags, local_rows, tmp_path):
    url, log, output = cluster.url, tmp_path / "log", tmp_path / "out"
    python = python_without(tmp_path / "python", "hybridsim")
    process(python, "-c", "import hybridsim_spark", status=1, cwd=tmp_path)
    command = submit(url, tmp_path, *flags, "--output", output, "--verbose")

    with started(command, log, **VARIABLES | {"PYSPARK_PYTHON": python, "PYSPARK_DRIVER_PYTHON": python}) as job:
        wait_until(lambda: "combined: " in log.read_text() or job.poll() is not None)
        lose_an_executor(cluster)
        assert job.wait(600) == 0, log.read_text()

    assert "Lost executor" in log.read_text()
    pd.testing.assert_frame_equal(table(output), local_rows, check_exact=True)
    assert report(output)["tables"]["combined"]["rows"] == len(local_rows)
    assert {path.name for path in output.iterdir()} == {"combined", "report.json"}


def test_a_library_call_ships_the_package(cluster, graph, local_rows, tmp_path):
    settings = json.dumps(SMALL | {"spark.master": cluster.url})
    python = python_without(tmp_path / "python", "hybridsim")

    process(sys.executable, "-c", LIBRARY_CALL, graph, tmp_path, settings, "{}", PYSPARK_PYTHON=python, **VARIABLES)

    pd.testing.assert_frame_equal(table(tmp_path), local_rows, check_exact=True)


def test_a_search_in_a_library_call_survives_the_loss_of_an_executor(cluster, graph, tmp_path):
    """With no folder, the stored tables are the executors' to keep."""
    url, log, search = cluster.url, tmp_path / "log", {"method": "lsh", "bands": 8, "target_recall": 0.8}
    arguments = graph, tmp_path, json.dumps(SMALL | {"spark.master": url}), json.dumps(search)

    with started(
        [sys.executable, "-c", LIBRARY_CALL, *arguments], log, PYSPARK_PYTHON=sys.executable, **VARIABLES
    ) as job:
        wait_until(lambda: "combined: heavy tokens" in log.read_text() or job.poll() is not None)
        lose_an_executor(cluster)
        assert job.wait(600) == 0, log.read_text()

    assert "Lost executor" in log.read_text()
    tables = (graph / f"{name}.parquet" for name in ("vertices", "edges"))
    undisturbed = hybrid_similarity(*tables, content="words", task_memory=4, engine="embedded", **search)
    pd.testing.assert_frame_equal(table(tmp_path), rows_of(undisturbed), check_exact=True)


def test_a_dependency_that_the_executors_lack_is_named(cluster, flags, tmp_path):
    python = python_without(tmp_path / "python", "hybridsim", "numba")
    command = submit(cluster.url, tmp_path, *flags, "--output", tmp_path / "out")

    printed = process(*command, status=1, PYSPARK_PYTHON=python, **VARIABLES)

    assert len(re.findall('executors\' Python cannot import "numba"', printed)) == 1
    assert "Traceback" not in printed
