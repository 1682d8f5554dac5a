"""A master and two workers, whose Python has the dependencies but not the package."""

import json
import re
import sys
import sysconfig
import venv
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pyspark
import pytest

from hybridsim_spark import hybrid_similarity
from tests.command import ROOT, process, report, table
from tests.deployment.conftest import free_port, started, wait_until
from tests.graphs import rows_of

SPARK = Path(pyspark.__file__).parent
VARIABLES = {"SPARK_HOME": str(SPARK), "PYSPARK_DRIVER_PYTHON": sys.executable}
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
SMALL = {"spark.executor.memory": "1g", "spark.sql.shuffle.partitions": "2", "spark.ui.enabled": "false"}


def python_without(folder, *packages):
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in packages):
            (site / entry.name).symlink_to(entry)
    return str(folder / "bin/python")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Return the master's URL, and the workers."""
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    url = f"spark://127.0.0.1:{port}"

    def daemon(name, kind, *arguments):
        command = [SPARK / "bin/spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1", *arguments]
        return started(command, folder / name, SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false", **VARIABLES)

    with ExitStack() as stack:
        stack.enter_context(daemon("master", "master.Master", "--port", port, "--webui-port", free_port()))
        wait_until(lambda: "elected leader" in (folder / "master").read_text())
        sizes = ["--cores", 1, "--memory", "2g", "--work-dir"]
        workers = [
            stack.enter_context(
                daemon(f"log{i}", "worker.Worker", *sizes, folder / f"work{i}", "--webui-port", free_port(), url)
            )
            for i in range(2)
        ]
        wait_until(lambda: (folder / "master").read_text().count("Registering worker") == 2)
        yield url, workers


def submit(url, folder, *flags):
    process(sys.executable, "scripts/build_archive.py", folder / "package.zip")
    settings = [f"--conf={name}={value}" for name, value in SMALL.items()]
    options = ["--master", url, *settings, "--py-files", folder / "package.zip"]
    return [SPARK / "bin/spark-submit", *options, ROOT / "jobs/similarity.py", *flags]


def kill_in_mid_task(worker):
    (executor,) = (child for child in worker.children() if child.name() == "java")
    wait_until(lambda: any(child.status() == "running" for child in executor.children(recursive=True)))
    executor.kill()


def test_spark_submit_survives_the_loss_of_an_executor(cluster, flags, local_rows, tmp_path):
    (url, workers), log, output = cluster, tmp_path / "log", tmp_path / "out"
    python = python_without(tmp_path / "python", "hybridsim")
    process(python, "-c", "import hybridsim_spark", status=1, cwd=tmp_path)
    command = submit(url, tmp_path, *flags, "--output", output, "--verbose")

    with started(command, log, **VARIABLES | {"PYSPARK_PYTHON": python, "PYSPARK_DRIVER_PYTHON": python}) as job:
        wait_until(lambda: "combined: " in log.read_text() or job.poll() is not None)
        kill_in_mid_task(workers[0])
        assert job.wait(600) == 0, log.read_text()

    assert "Lost executor" in log.read_text()
    pd.testing.assert_frame_equal(table(output), local_rows, check_exact=True)
    assert report(output)["tables"]["combined"]["rows"] == len(local_rows)
    assert {path.name for path in output.iterdir()} == {"combined", "report.json"}


def test_a_library_call_ships_the_package(cluster, graph, local_rows, tmp_path):
    settings = json.dumps(SMALL | {"spark.master": cluster[0]})
    python = python_without(tmp_path / "python", "hybridsim")

    process(sys.executable, "-c", LIBRARY_CALL, graph, tmp_path, settings, "{}", PYSPARK_PYTHON=python, **VARIABLES)

    pd.testing.assert_frame_equal(table(tmp_path), local_rows, check_exact=True)


def test_a_search_in_a_library_call_survives_the_loss_of_an_executor(cluster, graph, tmp_path):
    """With no folder, the stored tables are the executors' to keep."""
    (url, workers), log, search = cluster, tmp_path / "log", {"method": "lsh", "bands": 8, "target_recall": 0.8}
    arguments = graph, tmp_path, json.dumps(SMALL | {"spark.master": url}), json.dumps(search)

    with started(
        [sys.executable, "-c", LIBRARY_CALL, *arguments], log, PYSPARK_PYTHON=sys.executable, **VARIABLES
    ) as job:
        wait_until(lambda: "combined: heavy tokens" in log.read_text() or job.poll() is not None)
        kill_in_mid_task(workers[0])
        assert job.wait(600) == 0, log.read_text()

    assert "Lost executor" in log.read_text()
    tables = (graph / f"{name}.parquet" for name in ("vertices", "edges"))
    undisturbed = hybrid_similarity(*tables, content="words", task_memory=4, engine="embedded", **search)
    pd.testing.assert_frame_equal(table(tmp_path), rows_of(undisturbed), check_exact=True)


def test_a_dependency_that_the_executors_lack_is_named(cluster, flags, tmp_path):
    python = python_without(tmp_path / "python", "hybridsim", "numba")
    command = submit(cluster[0], tmp_path, *flags, "--output", tmp_path / "out")

    printed = process(*command, status=1, PYSPARK_PYTHON=python, **VARIABLES)

    assert len(re.findall('executors\' Python cannot import "numba"', printed)) == 1
    assert "Traceback" not in printed
