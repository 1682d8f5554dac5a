"""The Python call."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame

from hybridsim_spark.errors import InputError
from hybridsim_spark.forecast import Estimate
from hybridsim_spark.pipeline import Inputs, prepare
from hybridsim_spark.settings import Settings, Table, convert
from hybridsim_spark.spark.stages import Stages
from hybridsim_spark.spark.tasks import Tasks
from hybridsim_spark.spark.workers import workers

if TYPE_CHECKING:
    from hybridsim_spark.mining.evaluation import Evaluation
    from hybridsim_spark.mining.explanation import Explanation


def hybrid_similarity(
    vertices: Any,
    edges: DataFrame | None = None,
    *,
    rank_by: Table = "combined",
    pairs: DataFrame | None = None,
    sources: DataFrame | None = None,
    targets: DataFrame | None = None,
    **settings: Any,
) -> DataFrame:
    """Compute a table of src, dst, content, neighbor, contextual, combined and, for a top-k, rank.

    Give a DataFrame of vertices and one of edges, or one GraphFrame. The other keywords are the fields
    of `Settings`, such as `content`, `measure`, `options`, `top_k` and `threshold`.

    The table is computed at once and stays cached, until you call `unpersist()` on it and drop it.
    Bad settings or bad input raise `InputError`.
    """
    table = convert("rank_by", rank_by, Table)
    inputs = graph_of(vertices, edges)._replace(pairs=pairs, sources=sources, targets=targets)
    with opened(inputs._asdict(), settings) as (checked, tasks):
        job = prepare(inputs, checked, tasks)
        return tasks.stages.keep(job.frame(job.table(table)))


def estimate(
    vertices: Any, edges: DataFrame | None = None, *, rank_by: Table = "combined", **settings: Any
) -> Estimate:
    """Tell from a sample what `hybrid_similarity` would make and cost, under each method."""
    inputs, table = graph_of(vertices, edges), convert("rank_by", rank_by, Table)
    with opened(inputs._asdict(), settings) as (checked, tasks):
        return prepare(inputs, checked, tasks).estimate(table)


def explain(vertices: Any, edges: DataFrame | None = None, *, pair: tuple[Any, Any], **settings: Any) -> "Explanation":
    """Return one pair's scores, each field's part, the neighbours that add most, and the terms that the two share."""
    from hybridsim_spark.mining.explanation import explain_pair

    inputs = graph_of(vertices, edges)
    with opened(inputs._asdict(), settings) as (checked, tasks):
        return explain_pair(prepare(inputs, checked, tasks), *pair)


def recommend(
    vertices: Any,
    edges: DataFrame | None = None,
    *,
    pairs: DataFrame | None = None,
    sources: DataFrame | None = None,
    targets: DataFrame | None = None,
    **settings: Any,
) -> DataFrame:
    """Compute each vertex's `top_k` likeliest missing links, as a table of src, dst, score and rank.

    With `pairs`, score just those. The arguments are those of `hybrid_similarity`.
    """
    from hybridsim_spark.recommending.recommendation import check, frame_of, recommendations

    inputs = graph_of(vertices, edges)._replace(pairs=pairs, sources=sources, targets=targets)
    with opened(inputs._asdict(), settings) as (checked, tasks):
        check(checked)
        job = prepare(inputs, checked, tasks)
        return tasks.stages.keep(frame_of(job, recommendations(job)))


def _kept(clusters: Any, summaries: bool) -> DataFrame | tuple[DataFrame, DataFrame]:
    keep = clusters.numbering.tasks.stages.keep
    return (keep(clusters.frame), keep(clusters.summaries)) if summaries else keep(clusters.frame)


def cluster_table(
    table: DataFrame, vertices: DataFrame | None = None, *, rank_by: str = "combined", distance: bool | None = None,
    summaries: bool = False, **settings: Any,
) -> Any:  # fmt: skip
    """Like `cluster`, for a table that is already computed. With `vertices`, those in no pair get a row too."""
    from hybridsim_spark.mining.clustering import from_table

    with opened({"table": table, "vertices": vertices}, settings) as (checked, tasks):
        return _kept(from_table(table, vertices, checked, tasks, rank_by, distance), summaries)


def cluster(
    vertices: Any, edges: DataFrame | None = None, *, rank_by: Table | None = None, summaries: bool = False,
    **settings: Any,
) -> Any:  # fmt: skip
    """Return id and cluster for every vertex. Clusters are numbered from 0, in the order of their least ids.

    Give `clusters`, or else their number is found. Other keywords are as for `hybrid_similarity`.
    With `summaries`, also return a table of each cluster's size, typical members and telling terms.
    """
    from hybridsim_spark.mining.clustering import from_graph

    inputs, table = graph_of(vertices, edges), rank_by and convert("rank_by", rank_by, Table)
    with opened(inputs._asdict(), settings) as (checked, tasks):
        return _kept(from_graph(inputs, checked, tasks, table)[1], summaries)


def classify(
    vertices: Any, edges: DataFrame | None = None, *, label: str, rank_by: Table | None = None, **settings: Any
) -> DataFrame:
    """Return id, label and confidence for each vertex whose `label` is null.

    Its `top_k` closest labelled vertices vote, each with its score, or with the inverse of its
    distance. Confidence is the winner's share of the votes. With no votes, both are null.
    Unless you give `rank_by` or `content_weight`, both are chosen by leave-one-out on the labelled vertices.
    The metadata of the `label` column has the choice.
    """
    from hybridsim_spark.mining.classification import predict

    inputs, table = graph_of(vertices, edges), rank_by and convert("rank_by", rank_by, Table)
    with opened(inputs._asdict(), settings | {"label": label}) as (checked, tasks):
        return tasks.stages.keep(predict(prepare(inputs, checked, tasks, labelled=True), table)[0])


def evaluate(
    vertices: Any, edges: DataFrame | None = None, *, rank_by: Table = "combined", **settings: Any
) -> "Evaluation":
    """Try the tables at content weights from 0 to 1, on a seeded sample, against any `label` and held-out edges.

    `rank_by` and `content_weight` are what you use now. Another is recommended only if it is better beyond noise.
    """
    from hybridsim_spark.mining.evaluation import check, evaluate_job

    inputs, table = graph_of(vertices, edges), convert("rank_by", rank_by, Table)
    with opened(inputs._asdict(), settings) as (checked, tasks):
        check(checked)
        return evaluate_job(prepare(inputs, checked, tasks, labelled=True), table)


def graph_of(vertices: Any, edges: DataFrame | None) -> Inputs:
    """Take two DataFrames, or a GraphFrame in place of the first."""
    if edges is None and not hasattr(vertices, "schema") and hasattr(vertices, "edges"):
        vertices, edges = vertices.vertices, vertices.edges
    if edges is None:
        raise InputError("Give a DataFrame of vertices and one of edges, or one GraphFrame.")
    return Inputs(vertices, edges)


@contextmanager
def opened(frames: Mapping[str, Any], keywords: Mapping[str, Any]) -> Iterator[tuple[Settings, Tasks]]:
    """Check a call's arguments, and ready the caller's session for its length."""
    for name, frame in frames.items():
        if frame is not None and not hasattr(frame, "sparkSession"):
            raise InputError(f"{name} must be a Spark DataFrame, not a {type(frame).__name__}.")
    keywords = dict(keywords)
    if "option" in keywords:  # the flag's own spelling
        keywords["options"] = keywords.pop("option")
    settings, spark = Settings.of(keywords), next(iter(frames.values())).sparkSession
    stages = Stages(spark, settings.work_dir and f"{settings.work_dir}/hybridsim-{uuid.uuid4().hex}")
    with workers(spark), Tasks(stages) as tasks:
        yield settings, tasks
