"""A standalone cluster whose storage is S3."""

import json
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scripts.servers.events import logged_events, logged_in, shuffled_bytes
from scripts.servers.processes import started, wait_until
from scripts.servers.s3 import BUCKET, KEY, OFFLINE, SECRET, s3
from scripts.servers.standalone import VARIABLES
from tests.command import HYBRIDSIM, process, report, table
from tests.deployment.test_standalone import lose_an_executor, submit

SHELL = VARIABLES | OFFLINE | {"PYSPARK_PYTHON": sys.executable}
LAKE = f"s3a://{BUCKET}"
NOTEBOOK = """
import json, sys
from pyspark.sql import SparkSession
from hybridsim_spark import hybrid_similarity

paths, settings = map(json.loads, sys.argv[1:])
spark = SparkSession.builder.config(map=paths | {"spark.ui.enabled": "false"}).getOrCreate()
for name, value in settings.items():
    spark.conf.set(name, value)
found = hybrid_similarity("s3a://lake/many", content="words", top_k=1, work_dir="s3a://lake/notebook")
print("rows", found.count())
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory, graph):
    with s3(tmp_path_factory.mktemp("s3")) as found:
        found.client.upload_file(str(graph / "vertices.parquet"), BUCKET, "in/vertices.parquet")
        edges = pd.read_parquet(graph / "edges.parquet").to_csv(index=False)
        found.client.put_object(Bucket=BUCKET, Key="in/edges.csv", Body=edges)
        yield found


@pytest.fixture
def job(cluster, store, flags, tmp_path):
    def command(output, *more):
        paths = f"--vertices={LAKE}/in/vertices.parquet", f"--edges={LAKE}/in/edges.csv", f"--output={output}"
        return submit(
            cluster.url, tmp_path, *flags, *paths, *more, settings=[*store.flags, *logged_in(tmp_path / "events")]
        )

    return command


def test_it_shuffles_what_a_mount_does_and_a_part_reaches_a_machine_once(job, cluster, store, local_rows, tmp_path):
    process(*job(tmp_path / "mount", "--index"), **SHELL)
    on_a_mount = shuffled_bytes(tmp_path / "events")

    with store.refusing(r"^\w+ /lake/in/(_delta_log|\.hoodie)|prefix=in(/|%2F)(_delta|\.hoodie)", "AccessDenied"):
        printed = process(*job(f"{LAKE}/once", "--index", "--verbose"), **SHELL)

    output = store.download("once", tmp_path)
    pd.testing.assert_frame_equal(table(output), local_rows, check_exact=True)
    assert {path.name for path in output.iterdir()} == {"combined", "index", "report.json"}
    assert report(output)["stored_tables"] == "copied"
    assert 0 < shuffled_bytes(tmp_path / "events") <= 1.05 * on_a_mount
    sent = {path.rpartition("/")[2]: size for path, size in store.sent().items() if "/once/_hybridsim_work/" in path}
    # Of the two machines, one has written it.
    assert {sent.get(part.name, 0) / part.stat().st_size for part in output.glob("index/*.arrow")} in ({1}, {0, 1})
    wait_until(lambda: not [file for local in cluster.local_dirs for file in local.rglob("*.arrow")])
    stored = b"".join(file.read_bytes() for file in output.rglob("*") if file.is_file())
    tasks = json.dumps(logged_events(tmp_path / "events", "StageCompleted"))
    assert not any(secret in printed + tasks or secret.encode() in stored for secret in (KEY, SECRET))

    aws = OFFLINE | {"AWS_ENDPOINT_URL": store.endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    asked = json.loads(process(*HYBRIDSIM, "query", f"{LAKE}/once", "--id=7", "--json", **aws))
    assert [row["dst"] for row in asked] == local_rows[local_rows.src == 7].sort_values("rank").dst.tolist()
    assert "holds no index" in process(*HYBRIDSIM, "query", f"{LAKE}/in", "--id=7", status=2, **aws)


def test_a_killed_run_resumes_and_then_outlives_an_executor_and_its_files(job, cluster, store, local_rows, tmp_path):
    command, log = job(f"{LAKE}/killed", "--verbose"), tmp_path / "log"
    with started(command, log, **SHELL):
        wait_until(lambda: "combined ..." in log.read_text())

    with started(command, log, **SHELL) as retry:
        wait_until(lambda: "combined: " in log.read_text() or retry.poll() is not None)
        lose_an_executor(cluster)
        assert retry.wait(600) == 0, log.read_text()

    output = store.download("killed", tmp_path)
    pd.testing.assert_frame_equal(table(output), local_rows, check_exact=True)
    assert {path.name for path in output.iterdir()} == {"combined", "report.json"}
    assert report(output)["resumed_stages"] >= 6
    assert "Lost executor" in log.read_text()


def test_where_python_is_refused_spark_carries_the_tables_and_says_so(job, store, local_rows, tmp_path):
    with store.refusing("aws-sdk-cpp", "AccessDenied"):
        printed = process(*job(f"{LAKE}/carried", "--index", "--task-memory=1024"), **SHELL)

    output = store.download("carried", tmp_path)
    pd.testing.assert_frame_equal(table(output), local_rows, check_exact=True)
    assert "Python cannot use" in printed and "Spark carries" in printed
    assert report(output)["stored_tables"] == "carried"
    assert process(*HYBRIDSIM, "query", output, "--id=7")


@pytest.mark.parametrize(("code", "status", "cause"), [("QuotaExceeded", 1, "is full"), ("AccessDenied", 2, "permis")])
def test_a_store_that_stops_taking_files_gets_one_line(store, flags, code, status, cause):
    earlier = {
        f"{code}/combined/part-0-x": "rows",
        f"{code}/report.json": '{"format_version": 1, "outputs": {"run": ["combined"]}}',
    }
    for key, body in earlier.items():
        store.client.put_object(Bucket=BUCKET, Key=key, Body=body)
    command = [*HYBRIDSIM, "run", *flags, f"--output={LAKE}/{code}", "--overwrite", *store.flags]

    with store.refusing(r"^(PUT|POST) \S*\.arrow", code):
        printed = process(*command, status=status, **OFFLINE)

    assert cause in printed.splitlines()[-1]
    assert "Traceback" not in printed and SECRET not in printed and KEY not in printed
    assert store.keys(code) == list(earlier)


def test_a_notebooks_credentials_reach_many_files_that_need_converting(store, tmp_path):
    for id in range(70):
        pq.write_table(pa.table({"id": pa.array([id], pa.uint64()), "words": [f"a w{id // 2}"]}), tmp_path / "file")
        store.client.upload_file(str(tmp_path / "file"), BUCKET, f"many/{id}.parquet")

    printed = process(
        sys.executable, "-c", NOTEBOOK, json.dumps(store.class_paths), json.dumps(store.settings), **SHELL
    )

    assert "rows 70" in printed
    assert not [key for key in store.keys("notebook") if "/tables/" in key]
