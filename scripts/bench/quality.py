"""The quality of clusters and classes on real graphs, under default settings and beside baselines."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from sklearn.metrics import normalized_mutual_info_score

from hybridsim_spark import classify, cluster
from hybridsim_spark.cli.config import CommandSettings
from hybridsim_spark.cli.session import session

Figures = dict[str, Any]

CONTENT = {
    "cora": "words",
    "citeseer": "words",
    "pubmed": "weights",
    "amazon_photo": "words",
    "facebook_pages": "words",
    "webkb_wisconsin": "words",
    "wikispeedia": "text",
    "debian": "text",
}
CLUSTERED = tuple(name for name in CONTENT if name != "debian")  # whose exact tables would take most of the time
SEEDS = range(5)
HIDDEN_PERCENT = 30


def clusters(data: Path, names: Sequence[str] = CLUSTERED) -> Iterator[Figures]:
    """NMI with the publishers' labels. The default algorithm runs with five seeds, and each other one with one."""
    with session(CommandSettings()) as spark:
        for name in names:
            graph = _read(spark, data / name)
            count = graph[0].select("label").dropna().distinct().count()
            runs = [_clustered(graph, content=CONTENT[name], clusters=count, seed=seed) for seed in SEEDS]
            others: dict[str, dict[str, Any]] = {
                "content": {"clusters": count, "hops": 0},
                "spectral": {"clusters": count, "algorithm": "spectral"},
            }
            leiden = _clustered(graph, content=CONTENT[name])
            yield {
                "graph": name,
                "classes": count,
                "nmi": mean(run["nmi"] for run in runs),
                "least_nmi": min(run["nmi"] for run in runs),
                "hops": [run["hops"] for run in runs],
                **{f"{key}_nmi": _clustered(graph, content=CONTENT[name], **own)["nmi"] for key, own in others.items()},
                "leiden_nmi": leiden["nmi"],
                "leiden_clusters": leiden["clusters"],
            }


def classes(data: Path, names: Sequence[str] = tuple(CONTENT)) -> Iterator[Figures]:
    """Accuracy on hidden labels, where a vertex with no prediction counts as wrong."""
    with session(CommandSettings()) as spark:
        for name in names:
            graph = _read(spark, data / name)
            found = _classified(graph, content=CONTENT[name])
            baselines = {
                table: _classified(graph, content=CONTENT[name], rank_by=table) for table in ("content", "combined")
            }
            yield {"graph": name, **found} | {f"{table}_accuracy": run["accuracy"] for table, run in baselines.items()}


def _read(spark: SparkSession, graph: Path) -> list[DataFrame]:
    return [spark.read.parquet(f"{graph}/{table}.parquet") for table in ("vertices", "edges")]


def _clustered(graph: list[DataFrame], **settings: Any) -> Figures:
    found = cluster(*graph, **settings)
    rows: Any = found.join(graph[0].select("id", "label"), "id").toPandas()
    known = rows.dropna()
    figures = {"nmi": normalized_mutual_info_score(known.label, known.cluster), "clusters": rows.cluster.nunique()}
    return figures | found.schema["cluster"].metadata


def _classified(graph: list[DataFrame], **settings: Any) -> Figures:
    vertices, edges = graph
    shown = vertices.withColumn("shown", F.when(F.pmod(F.xxhash64("id"), F.lit(100)) >= HIDDEN_PERCENT, F.col("label")))
    found = classify(shown, edges, label="shown", **settings)
    rows = found.join(vertices.selectExpr("id", "label as truth").dropna(), "id")
    choice = found.schema["label"].metadata
    return {
        "accuracy": rows.where("label = truth").count() / rows.count(),
        "table": choice["table"],
        "content_weight": choice["content_weight"],
        "leave_one_out": (choice["leave_one_out"] or {}).get("accuracy"),
    }
