"""GraphFrames. Only this file needs its JAR."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyspark
from pyspark.sql import DataFrame

from hybridsim_spark.core.errors import RunError
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.spark.datasets import SparkDataset, from_arrow
from hybridsim_spark.runtime.spark.runner import SparkRunner
from hybridsim_spark.runtime.spark.session import Launch, session

PROPAGATION_STEPS = 10


def graphframes_package() -> str:
    """The Maven coordinates of the JAR that fits the installed Spark and graphframes-py, for `spark.jars.packages`."""
    major, scala = pyspark.__version__.partition(".")[0], "2.13"
    if major == "3":  # which is built for either Scala, and its own JARs are named for it
        from pyspark.find_spark_home import _find_spark_home  # not in pyspark-client, which began with Spark 4

        scala = "2.13" if any(Path(_find_spark_home(), "jars").glob("spark-core_2.13*")) else "2.12"
    return f"io.graphframes:graphframes-spark{major}_{scala}:{version('graphframes-py')}"


def missing_jar() -> RunError:
    return RunError(
        f"This needs the GraphFrames JAR, which Spark does not have. "
        f"Start Spark with --packages {graphframes_package()} (or spark.jars.packages), "
        "or name that JAR and its graphframes-graphx JAR on disk with --jars."
    )


def require_jar(runner: Runner) -> None:
    """Fail now, rather than after the table is computed."""
    assert isinstance(runner, SparkRunner)
    spark = runner.spark
    nothing = spark.range(0)
    graph = _graph(nothing, nothing.selectExpr("id as src", "id as dst"))
    try:
        graph.triplets.schema  # noqa: B018 - a Connect client asks its server only now
    except Exception as error:
        if "No handler found for extension" not in str(error):
            raise
        major = spark.version.partition(".")[0]
        raise RunError(
            "This needs GraphFrames on the Spark Connect server. Start that with --packages io.graphframes:"
            f"graphframes-connect-spark{major}_{'SCALA_VERSION' if major == '3' else '2.13'}:"
            f"{version('graphframes-py')} --conf spark.connect.extensions.relation.classes="
            "org.apache.spark.sql.graphframes.GraphFramesConnect, or give a number of clusters, which needs neither."
        ) from None


def to_graphframe(table: Any, vertices: Any = None) -> Any:
    """Return a GraphFrame whose edges are a similarity table's rows.

    `vertices` has an `id` column. Without it, the vertices are the ids in the table. A table that is no Spark
    DataFrame goes to the running session, or to a local one that is started for it.
    """
    with session(Launch(packages=graphframes_package()), keep=True) as spark:
        edges, known = (
            rows if rows is None or hasattr(type(rows), "sparkSession") else from_arrow(spark, pa.table(rows))
            for rows in (table, vertices)
        )
    return _graph(edges.selectExpr("explode(array(src, dst)) as id").distinct() if known is None else known, edges)


def graph_groups(runner: Runner, links: Dataset, size: int, algorithm: str) -> Dataset:
    """Take symmetric rows of src and dst, among so many vertices. Return each one's `number` and `found` group."""
    assert isinstance(runner, SparkRunner)
    # Local checkpoints leave no files, but die with their executor.
    in_memory = not (runner.owns_session and runner.work_dir)
    if not in_memory:
        runner.context.setCheckpointDir(f"{runner.work_dir}/checkpoints")
    edges = runner.collect(links).selectExpr("bigint(src) as src", "bigint(dst) as dst")
    graph = _graph(runner.spark.range(size), edges)
    if algorithm == "components":
        found = graph.connectedComponents(use_local_checkpoints=in_memory)
    else:
        # A vote for its own label keeps two linked vertices from swapping theirs forever.
        loops = graph.vertices.selectExpr("id as src", "id as dst")
        found = _graph(graph.vertices, edges.unionAll(loops)).labelPropagation(
            PROPAGATION_STEPS, algorithm="graphframes", use_local_checkpoints=in_memory
        )
    kept = runner.keep(found.selectExpr("int(id) as number", f"{found.columns[-1]} as found"))
    found.unpersist()
    return SparkDataset(kept)


def _graph(vertices: DataFrame, edges: DataFrame) -> Any:
    from graphframes import GraphFrame

    try:
        return GraphFrame(vertices, edges)
    except Exception as error:
        if "ClassNotFoundException" in str(error) or "NoClassDefFoundError" in str(error):
            raise missing_jar() from None
        raise
