"""Measurements on real graphs, in one warm session."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hybridsim_spark.job import Inputs, Job
from pyspark.ml.feature import MinHashLSH
from pyspark.ml.linalg import Vectors
from pyspark.sql import DataFrame, SparkSession
from sklearn.metrics import normalized_mutual_info_score

from hybridsim_spark import cluster, evaluate
from hybridsim_spark.cli.config import CommandSettings
from hybridsim_spark.cli.session import session
from hybridsim_spark.settings import Settings, Table
from hybridsim_spark.spark.stages import Stages
from hybridsim_spark.spark.workers import workers

Figures = dict[str, Any]


def recalls(data: Path) -> Iterator[Figures]:
    """The true recall of the combined table, beside the reported one."""
    with session(CommandSettings()) as spark, workers(spark):
        for name in ("cora", "pubmed", "facebook_pages", "github_devs"):
            for selection in ({"threshold": 0.5}, {"top_k": 10}):
                settings = {"content": "weights" if name == "pubmed" else "words", **selection}
                exact_seconds, exact, _ = _timed(spark, data / name, "combined", **settings)
                seconds, found, reported = _timed(spark, data / name, "combined", method="lsh", **settings)
                floors = exact.groupBy("src").min("combined").toDF("src", "floor")
                recall = found.join(floors, "src").where("combined >= floor - 1e-9").count() / exact.count()
                times = {"seconds": seconds, "exact_seconds": exact_seconds}
                yield {"graph": name, **selection, "recall": recall, "reported": reported, **times}


def against_mllib(data: Path) -> Iterator[Figures]:
    """Content pairs of facebook_pages with Jaccard at least 0.5. Both count ordered pairs."""
    with session(CommandSettings()) as spark, workers(spark):
        graph, settings = data / "facebook_pages", {"content": "words", "threshold": 0.5}
        for _ in range(3):  # the first two warm the session
            seconds, found, _ = _timed(spark, graph, "content", method="lsh", **settings)
        exact_seconds, exact, _ = _timed(spark, graph, "content", **settings)

        rows = _read(spark, graph).vertices.where("size(words) > 0").collect()
        width = 1 + max(max(row.words) for row in rows)
        vectors = [(row.id, Vectors.sparse(width, dict.fromkeys(row.words, 1.0))) for row in rows]
        sets = spark.createDataFrame(vectors, ["id", "set"]).localCheckpoint()
        for table in (sets.limit(2000), sets):
            start = time.perf_counter()
            model = MinHashLSH(inputCol="set", outputCol="hashes", numHashTables=5, seed=0).fit(table)
            pairs = model.approxSimilarityJoin(table, table, 0.5 + 1e-9).where("datasetA.id != datasetB.id").count()
        peer = time.perf_counter() - start
        counts = {"pairs": found.count(), "peer_pairs": pairs, "true_pairs": exact.count()}
        yield {"seconds": seconds, "peer_seconds": peer, "exact_seconds": exact_seconds, **counts}


def gains(data: Path) -> Iterator[Figures]:
    """What the links add, by content weight."""
    with session(CommandSettings()) as spark:
        for name in ("cora", "citeseer", "webkb_wisconsin"):
            vertices, edges, *_ = _read(spark, data / name)
            labels: Any = vertices.select("id", "label").toPandas()
            for row in evaluate(vertices, edges, content="words", label="label").figures["by_content_weight"]:
                if row["content_weight"] in (0.5, 1):
                    settings = {"clusters": labels.label.nunique(), "content_weight": row["content_weight"]}
                    found = labels.merge(cluster(vertices, edges, content="words", **settings).toPandas())
                    row["nmi"] = normalized_mutual_info_score(found.label, found.cluster)
                yield {"graph": name} | row


def _read(spark: SparkSession, graph: Path) -> Inputs:
    return Inputs(spark.read.parquet(f"{graph}/vertices.parquet"), spark.read.parquet(f"{graph}/edges.parquet"))


def _timed(spark: SparkSession, graph: Path, table: Table, **settings: Any) -> tuple[float, DataFrame, float | None]:
    start, stages = time.perf_counter(), Stages(spark)
    job = Job.prepare(_read(spark, graph), Settings(**settings), stages)
    result = job.table(table)
    rows = stages.result(job.with_ids(result.numbered))
    return time.perf_counter() - start, rows, result.notes["recall"]
