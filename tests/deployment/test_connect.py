import sys

import pandas as pd
import pyspark
import pytest

from scripts.servers.processes import SPARK, free_port, started, wait_until
from scripts.servers.standalone import VARIABLES
from tests.command import process, table
from tests.deployment.test_standalone import python_without

CALLS = """
import sys
from pyspark.sql import SparkSession
from hybridsim_spark import InputError, classify, cluster, hybrid_similarity

graph, output, url = sys.argv[1:]
spark = SparkSession.builder.remote(url).getOrCreate()
tables = [spark.read.parquet(f"{graph}/{name}.parquet") for name in ("vertices", "edges")]
hybrid_similarity(*tables, content="words", task_memory=4).write.parquet(f"{output}/combined")

few = spark.sql("values (1, 'the red fox', 'a'), (2, 'a red fox', null), (3, 'the sea', 'b') as t(id, text, y)")
few = few, spark.sql("select 1 src, 2 dst")
text = {"content": "text", "options": {"stop_words": "en"}}
print("lsh", hybrid_similarity(*few, **text, method="lsh", threshold=0.9).count())
print("classify", classify(*few, **text, label="y").first().label)
print("cluster", [row.cluster for row in cluster(*few, **text, clusters=2).orderBy("id").collect()])
try:
    hybrid_similarity(*few, content="text", measure=lambda a, b: float("nan"))
except InputError as error:
    print(error)

# As on serverless Spark.
def forbidden(*arguments, **keywords):
    raise NotImplementedError
for name in ("persist", "cache", "localCheckpoint", "checkpoint"):
    setattr(type(few[0]), name, forbidden)
print("work_dir", cluster(*few, **text, clusters=2, work_dir=f"{output}/work").count())
"""


@pytest.mark.skipif(pyspark.__version__ < "4", reason="Spark 3.5 does not come with a Connect server")
def test_the_python_calls(graph, local_rows, tmp_path):
    port, log = free_port(), tmp_path / "log"
    settings = {"connect.grpc.binding.address": "127.0.0.1", "connect.grpc.binding.port": port}
    settings |= {"ui.enabled": "false", "sql.shuffle.partitions": 2}
    server = [
        SPARK / "bin/spark-submit",
        *(f"--conf=spark.{name}={value}" for name, value in settings.items()),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"),
    ]
    python = python_without(tmp_path / "python", "hybridsim")

    with started(server, log, **VARIABLES | {"PYSPARK_PYTHON": python, "PYSPARK_DRIVER_PYTHON": python}):
        wait_until(lambda: "Spark Connect server started" in log.read_text())
        printed = process(sys.executable, "-c", CALLS, graph, tmp_path, f"sc://127.0.0.1:{port}")

    pd.testing.assert_frame_equal(table(tmp_path), local_rows, check_exact=True)
    assert "lsh 2\nclassify a\ncluster [0, 0, 1]\nThe measure gave nan" in printed
    assert "work_dir 3" in printed
