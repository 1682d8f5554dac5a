import errno
import sys

import pytest

from hybridsim_spark import InputError, RunError, graphframes_package
from hybridsim_spark.app.failures import explained
from hybridsim_spark.runtime.spark.session import memory_limit, with_retries
from tests.command import DEMO, HYBRIDSIM, hybridsim, process, report, table

KILLED_ONCE = """
import os, sys
from hybridsim_spark.runtime.spark.session import Launch, session

def task(batches, mark=sys.argv[1]):
    if not os.path.exists(mark):
        open(mark, "w").close()
        os.kill(os.getpid(), 9)
    yield from batches

with session(Launch()) as spark:
    print("rows", spark.range(0, 3, 1, 1).mapInArrow(task, "id long").count())
"""


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": "1000\n"}),
        ("0::/pods/one", {"pods/memory.max": "1000\n", "pods/one/memory.max": "max\n"}),
        ("3:cpu:/x\n2:memory:/docker/abc", {"memory/memory.limit_in_bytes": "1000\n"}),
    ],
)
def test_a_containers_limit_is_its_memory(tmp_path, membership, limits):
    files = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert memory_limit(tmp_path) == 1000


def test_only_a_local_master_without_a_number_of_tries_gets_one():
    masters = {"local": "local[1,2]", "local[*]": "local[*,2]", "local[4,1]": "local[4,1]", "yarn": "yarn"}

    assert {master: with_retries(master) for master in masters} == masters


@pytest.mark.parametrize(("scala", "line"), [("2.12", "spark3_2.12"), ("2.13", "spark3_2.13")])
def test_graphframes_jar_follows_sparks_scala(tmp_path, monkeypatch, scala, line):
    (tmp_path / "jars").mkdir()
    (tmp_path / f"jars/spark-core_{scala}-3.5.1.jar").touch()
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    monkeypatch.setattr("pyspark.__version__", "3.5.1")

    assert f":graphframes-{line}:" in graphframes_package()


def test_a_full_disk_is_one_line_and_our_own_fault_is_not(spark):
    stream = spark.sparkContext._jvm.java.io.FileOutputStream("/dev/full") if sys.platform == "linux" else pytest.skip()
    with pytest.raises(Exception, match="No space") as caught:
        stream.write(1)

    assert isinstance(explained(caught.value), RunError)
    assert str(explained(caught.value)).endswith("spark.local.dir (No space left on device).")
    assert isinstance(explained(OSError(errno.EROFS, "Read-only file system", "/out")), InputError)
    assert explained(KeyError("x")) is None


@pytest.mark.parametrize(("flags", "trace"), [([], False), (["--verbose"], True)])
def test_an_output_that_cannot_be_made_is_named(tmp_path, capsys, flags, trace):
    (tmp_path / "file").touch()

    assert hybridsim("run", DEMO, "--output", tmp_path / "file/out", *flags) == 2

    printed = capsys.readouterr().err
    assert f"{tmp_path}/file" in printed.splitlines()[0]
    assert (len(printed.splitlines()) > 1) == trace


@pytest.mark.slow
def test_a_local_run_retries_a_task_whose_worker_was_killed(tmp_path):
    assert "rows 3" in process(sys.executable, "-c", KILLED_ONCE, tmp_path / "killed")
    assert (tmp_path / "killed").exists()


@pytest.mark.parametrize("engine", ["embedded", pytest.param("spark", marks=pytest.mark.slow)])
def test_a_relative_output_with_colons(tmp_path, engine):
    output = "2027-01-01T00:00:00/date_key=00:01"

    process(*HYBRIDSIM, "run", DEMO, "--engine", engine, "--output", output, cwd=tmp_path)

    assert len(table(tmp_path / output)) == 24 * 3
    assert report(tmp_path / output)["engine"] == engine
