"""Clusters from a similarity table."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse, stats
from scipy.optimize import linear_sum_assignment

from hybridsim_spark.api import graph_of, opened
from hybridsim_spark.columns import column, steady
from hybridsim_spark.errors import InputError
from hybridsim_spark.graph import Vertices, number_vertices
from hybridsim_spark.job import Inputs, Job
from hybridsim_spark.mining.frames import graph_clusters, ids_in, require_jar
from hybridsim_spark.mining.labels import labels_of
from hybridsim_spark.mining.matrices import holds_distances
from hybridsim_spark.mining.power import power_clusters
from hybridsim_spark.mining.spectral import spectral_clusters
from hybridsim_spark.settings import Settings, Table, convert
from hybridsim_spark.spark.stages import Stages

log = logging.getLogger(__name__)

GRAPH_ALGORITHMS = ("components", "label-propagation")
SPECTRAL_TOP_K = 50  # a top-10 graph falls apart into small islands
DRIVER_ROWS = 10_000_000
MOST_CELLS = 10_000_000  # of clusters × labels, for the scores


def cluster(
    vertices: Any, edges: DataFrame | None = None, *, rank_by: Table = "combined", **settings: Any
) -> DataFrame:
    """Return id and cluster for every vertex. Clusters are numbered from 0, in the order of their least ids.

    Give `clusters`, or an `algorithm` that finds their number itself. Other keywords are as for `hybrid_similarity`.
    """
    inputs, table = graph_of(vertices, edges), convert("rank_by", rank_by, Table)
    with opened(inputs._asdict(), settings) as (checked, stages):
        return stages.result(from_graph(inputs, checked, stages, table)[1].frame)


def cluster_table(
    table: DataFrame,
    vertices: DataFrame | None = None,
    *,
    rank_by: str = "combined",
    distance: bool | None = None,
    **settings: Any,
) -> DataFrame:
    """Like `cluster`, for a table that is already computed. With `vertices`, those in no pair get a row too."""
    with opened({"table": table, "vertices": vertices}, settings) as (checked, stages):
        return stages.result(from_table(table, vertices, checked, stages, rank_by, distance).frame)


def check(settings: Settings, *, computed: bool = False) -> None:
    """Refuse settings that cannot make clusters. This needs no Spark."""
    if (settings.clusters is None) != (settings.algorithm in GRAPH_ALGORITHMS):
        raise InputError(
            "Give either --clusters K, or an --algorithm that finds their number itself: "
            + " or ".join(GRAPH_ALGORITHMS)
            + "."
        )
    if settings.algorithm == "components" and not computed and not settings.selects:
        raise InputError("components groups the vertices that are close enough. Say how close with --threshold.")


def from_graph(inputs: Inputs, settings: Settings, stages: Stages, table: Table) -> tuple[Job, "Clusters"]:
    check(settings)
    if settings.algorithm in GRAPH_ALGORITHMS:
        require_jar(stages.spark)
    elif not settings.selects:
        settings = replace(settings, top_k=SPECTRAL_TOP_K)
    job = Job.prepare(inputs, settings, stages, labelled=True)
    _require_enough(job.vertices, settings)
    result = job.table(table)
    scores = result.numbered.select("src_number", "dst_number", F.col(table).alias("score"))
    return job, Clusters(job.vertices, scores, job.distance, settings, stages, result.notes)


def from_table(
    table: DataFrame,
    vertices: DataFrame | None,
    settings: Settings,
    stages: Stages,
    score: str,
    distance: bool | None,
) -> "Clusters":
    check(settings, computed=True)
    if settings.algorithm in GRAPH_ALGORITHMS:
        require_jar(stages.spark)
    title = "The similarity table"
    distance = holds_distances(table, score) if distance is None else distance
    rows = table.select(
        *(column(table, name, title).alias(alias) for name, alias in (("src", "src"), ("dst", "dst"), (score, "score")))
    )
    rows = rows.withColumn("score", F.expr("nanvl(try_cast(score as double), null)"))
    if vertices is None:
        numbered = number_vertices(ids_in(rows), "id", [], stages)
    else:
        numbered = number_vertices(vertices, settings.id, [settings.label] if settings.label else [], stages)
    _require_enough(numbered, settings)
    rows = stages.keep(numbered.with_numbers(rows, "src", "dst"))
    numbered.require_known(rows, title, "src", "dst")
    for row in rows.where("score is null or abs(score) > 1e300").take(1):
        raise InputError(f'{title} has no finite {score} for "{row.src}" and "{row.dst}". Correct or remove the row.')
    if settings.threshold is not None:
        rows = rows.where((F.col("score") - settings.threshold) * (-1 if distance else 1) >= -1e-9)
    return Clusters(numbered, rows, distance, settings, stages, {})


def _require_enough(vertices: Vertices, settings: Settings) -> None:
    if (settings.clusters or 0) > vertices.size:
        raise InputError(
            f"clusters is {settings.clusters}, and there are only {vertices.size} vertices. Ask for fewer."
        )


class Clusters:
    """Computed when made, from rows of src_number, dst_number and score."""

    def __init__(
        self,
        vertices: Vertices,
        scores: DataFrame,
        distance: bool,
        settings: Settings,
        stages: Stages,
        notes: dict[str, Any],
    ) -> None:
        self._vertices, self._settings, self._stages = vertices, settings, stages
        with stages.step("cluster"):
            scores = stages.keep(scores.where("src_number != dst_number"))
            rows, algorithm = scores.count(), settings.algorithm
            if algorithm == "auto":
                algorithm = (
                    "spectral"
                    if max(rows, vertices.size * (settings.clusters or 0) // 10) <= DRIVER_ROWS
                    else "power-iteration"
                )
            if algorithm == "spectral" and rows > DRIVER_ROWS:
                raise InputError(
                    f"spectral takes {DRIVER_ROWS:,} pairs at most, and there are {rows:,}. Use power-iteration."
                )
            self._numbered, count = self._renumbered(self._groups(_affinity(scores, distance), algorithm))
        self.notes = notes | {"algorithm": algorithm, "clusters": count}

    @property
    def frame(self) -> DataFrame:
        numbered = self._numbered.withColumnRenamed("number", "src_number")
        return self._vertices.with_ids(numbered, "src").select(F.col("src").alias("id"), "cluster")

    def agreement(self, label: str) -> dict[str, float | None]:
        """Score the clusters against labels: NMI (arithmetic mean), and accuracy under the best one-to-one matching."""
        joined = self._numbered.join(labels_of(self._vertices, label).hint("merge"), "number", "inner")
        counts = pd.DataFrame(joined.groupBy("cluster", "label").count().limit(MOST_CELLS // 10).collect())
        if counts[0].nunique() * counts[1].nunique() > MOST_CELLS or len(counts) == MOST_CELLS // 10:
            log.warning("There are too many clusters and labels to score.")
            return {"nmi": None, "accuracy": None}
        table = counts.pivot(index=0, columns=1, values=2).fillna(0).to_numpy()
        apart = stats.entropy(table.sum(axis=0)) + stats.entropy(table.sum(axis=1))
        nmi = 2 * (apart - stats.entropy(table.ravel())) / apart if apart else 1.0
        return {
            "nmi": max(0.0, float(nmi)),
            "accuracy": float(table[linear_sum_assignment(table, maximize=True)].sum() / table.sum()),
        }

    def _groups(self, affinity: DataFrame, algorithm: str) -> DataFrame:
        """Return number and group. A vertex may be left out."""
        settings, size, numbers = self._settings, self._vertices.size, self._vertices.frame.select("number")
        if algorithm in GRAPH_ALGORITHMS:
            return graph_clusters(numbers, affinity, algorithm, self._stages)
        assert settings.clusters
        affinity = self._stages.keep(affinity.where("weight > 0"))
        if settings.clusters == 1 or affinity.isEmpty():
            return numbers.withColumn("group", F.lit(0))
        if algorithm == "power-iteration":
            found = power_clusters(affinity, size, settings.clusters, settings.seed, self._stages, settings.task_bytes)
            return numbers.join(found.hint("merge"), "number", "left").fillna({"group": 0})
        entries: pd.DataFrame = affinity.toPandas()
        matrix = sparse.csr_array((entries.weight, (entries.src_number, entries.dst_number)), (size, size))
        groups = spectral_clusters(matrix, settings.clusters, settings.seed)
        return self._stages.spark.createDataFrame(
            pd.DataFrame({"number": np.arange(size), "group": groups}), "number int, group int"
        )

    def _renumbered(self, groups: DataFrame) -> tuple[DataFrame, int]:
        groups = self._stages.keep(groups)
        firsts = number_vertices(
            groups.groupBy("group").agg(F.min("number").alias("id")), "id", ["group"], self._stages
        )
        names = firsts.frame.selectExpr("c0 as `group`", "number as cluster")
        return groups.join(names.hint("merge"), "group", "inner").select("number", "cluster"), firsts.size


def _affinity(scores: DataFrame, distance: bool) -> DataFrame:
    """Symmetric rows of src_number, dst_number and weight."""
    weight = F.col("score")
    if distance:
        weight = F.exp(-weight / (scores.agg(steady(F.avg(F.abs("score")))).collect()[0][0] or 1.0))
    both_ways = scores.select(
        weight.alias("weight"), F.expr("stack(2, src_number, dst_number, dst_number, src_number) as (a, b)")
    )
    return both_ways.groupBy("a", "b").agg(F.max("weight")).toDF("src_number", "dst_number", "weight")
