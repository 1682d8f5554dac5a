"""The Python call."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pyspark.sql import DataFrame

from hybridsim_spark.errors import InputError
from hybridsim_spark.forecast import Estimate
from hybridsim_spark.pipeline import Inputs, prepare
from hybridsim_spark.settings import Settings, Table, convert
from hybridsim_spark.spark.stages import Stages
from hybridsim_spark.spark.tasks import Tasks
from hybridsim_spark.spark.workers import workers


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
