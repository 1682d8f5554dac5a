"""With the real JAR."""

import json
import sys

import pytest

from hybridsim_spark import graphframes_package
from scripts.servers.processes import jars
from tests.command import HYBRIDSIM, process, save, table
from tests.graphs import Graph, planted_graph

CALLS = """
import json, sys
from graphframes import GraphFrame
from pyspark.sql import SparkSession
from hybridsim_spark import cluster, hybrid_similarity, to_graphframe

folder, jars = sys.argv[1:]
settings = {"spark.jars": jars, "spark.sql.shuffle.partitions": "2", "spark.ui.enabled": "false"}
spark = SparkSession.builder.config(map=settings).getOrCreate()
graph = GraphFrame(*(spark.read.parquet(f"{folder}/{name}.parquet") for name in ("vertices", "edges")))
similar = to_graphframe(hybrid_similarity(graph, content="x", top_k=4), graph.vertices)
communities = cluster(graph, content="x", algorithm="label-propagation", top_k=15).orderBy("id")
degrees = [row.outDegree for row in similar.outDegrees.collect()]
print(json.dumps([degrees, [row.cluster for row in communities.collect()]]))
"""


@pytest.fixture(scope="module")
def graphframes():
    return ",".join(jars(graphframes_package(), graphframes_package().replace("graphframes-", "graphframes-graphx-")))


def test_a_graphframe_goes_in_and_one_comes_out(graphframes, tmp_path):
    save(planted_graph(), tmp_path)

    printed = process(sys.executable, "-c", CALLS, tmp_path, graphframes)

    assert json.loads(printed.splitlines()[0]) == [[4] * 60, [id % 3 for id in range(60)]]


def test_components_group_near_duplicates_and_leave_no_checkpoints(graphframes, tmp_path):
    chain = [list(range(start, start + 10)) for start in (0, 1, 2, 50, 3, 51, 90)]
    flags = [*save(Graph(list(range(7)), chain, [(0, 6)]), tmp_path), "--tables", "content", "--threshold", 0.8]
    folders = ["--output", tmp_path / "out", "--work-dir", tmp_path / "work"]

    process(*HYBRIDSIM, "cluster", *flags, *folders, "--algorithm", "components", "--jars", graphframes)

    assert list(table(tmp_path / "out", "clusters").cluster) == [0, 0, 0, 1, 0, 1, 2]
    assert not list((tmp_path / "work").iterdir())
