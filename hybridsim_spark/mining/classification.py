"""Labels from the nearest labelled vertices."""

from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hybridsim_spark.api import graph_of, opened
from hybridsim_spark.engine.selection import DIGITS, SLACK
from hybridsim_spark.errors import InputError
from hybridsim_spark.job import Chosen, Job
from hybridsim_spark.mining.labels import labels_of
from hybridsim_spark.settings import Table, convert


def classify(
    vertices: Any, edges: DataFrame | None = None, *, label: str, rank_by: Table = "combined", **settings: Any
) -> DataFrame:
    """Return id, label and confidence for each vertex whose `label` is null.

    Its `top_k` closest labelled vertices vote, each with its score, or with the inverse of its
    distance. Confidence is the winner's share of the votes. With no votes, both are null.
    """
    inputs, table = graph_of(vertices, edges), convert("rank_by", rank_by, Table)
    with opened(inputs._asdict(), settings | {"label": label}) as (checked, stages):
        return stages.result(predict(Job.prepare(inputs, checked, stages, labelled=True), table)[0])


def predict(job: Job, table: Table) -> tuple[DataFrame, dict[str, Any]]:
    """Return the predictions, and notes on the table that they came from."""
    if not job.settings.label:
        raise InputError("Name the column with the known classes with --label.")
    labels = labels_of(job.vertices, job.settings.label)
    unlabelled = job.vertices.frame.select("number").join(labels.hint("merge"), "number", "left_anti")
    asked, voters = _among(job, unlabelled, job.sources), _among(job, labels.select("number"), job.targets)
    result = replace(job, sources=asked, targets=voters).table(table)

    vote = 1 / (F.greatest(F.col(table), F.lit(0.0)) + SLACK) if job.distance else F.col(table)
    ballots = result.numbered.select(
        F.col("src_number"), F.col("dst_number").alias("number"), vote.alias("vote")
    ).where("vote > 0")
    totals = (
        ballots.join(labels.hint("merge"), "number", "inner")
        .groupBy("src_number", "label")
        .agg(F.sum("vote").alias("votes"))
    )
    winners = totals.groupBy("src_number").agg(
        F.expr(f"min(struct(-round(votes, {DIGITS}), label)).label as label"),
        F.expr(f"round(max(votes) / sum(votes), {DIGITS}) as confidence"),
    )
    assert asked.numbers is not None
    everyone = asked.numbers.toDF("src_number").join(winners.hint("merge"), "src_number", "left")
    return job.vertices.with_ids(everyone, "src").select(F.col("src").alias("id"), "label", "confidence"), result.notes


def _among(job: Job, numbers: DataFrame, chosen: Chosen) -> Chosen:
    kept = job.stages.keep(numbers if chosen.numbers is None else numbers.intersect(chosen.numbers))
    return Chosen(kept, kept.count())
