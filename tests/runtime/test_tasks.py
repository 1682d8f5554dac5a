"""The two ways in which stored tables reach the tasks, and what a result depends on."""

from pathlib import Path

import pandas as pd
import pytest

from hybridsim_spark import hybrid_similarity
from hybridsim_spark.runtime.spark.stages import Stages
from hybridsim_spark.runtime.spark.tasks import Keyed, Tasks
from tests.graphs import rows_of, token_graph


def test_with_no_shared_folder_spark_brings_the_files_and_the_rows_are_the_same(spark, monkeypatch):
    frames, settings = token_graph(300).frames(spark), {"content": "x", "task_memory": 0.5, "show": "x"}
    mapped = rows_of(hybrid_similarity(*frames, **settings))
    monkeypatch.setattr(Tasks, "_shared_folder", lambda _: None)

    brought = rows_of(hybrid_similarity(*frames, **settings))

    pd.testing.assert_frame_equal(brought, mapped, check_exact=True)


def test_a_result_outlives_the_stored_tables_and_the_cache(spark, monkeypatch):
    graph, made = token_graph(60), []
    monkeypatch.setattr(Tasks, "__enter__", lambda tasks: made.append(tasks.folder) or tasks)

    table = hybrid_similarity(*graph.frames(spark), content="x")
    spark.catalog.clearCache()

    assert not Path(made[0]).exists()
    graph.oracle().check(table, top_k=10)


def test_each_stage_has_a_name_and_the_callers_is_kept(spark):
    context, tasks = spark.sparkContext, Tasks(Stages(spark))
    context.setJobDescription("mine")

    def description():
        from pyspark import TaskContext

        return TaskContext.get().getLocalProperty("spark.job.description")

    try:
        assert tasks.call("a name", description) == "hybridsim: a name"
        assert context.getLocalProperty("spark.job.description") == "mine"
    finally:
        context.setJobDescription(None)


@pytest.mark.parametrize("count", [1, 2, 19])
def test_each_item_gets_its_own_rows_even_if_none(spark, count):
    rows = Keyed(spark.range(50).selectExpr(f"id % {count} as key", "id").where("key != 1"), ("id",))

    def total(item, batches):
        return item, sum(sum(batch["id"].to_pylist()) for batch in batches)

    found = Tasks(Stages(spark)).run("sum", total, range(count), rows)

    assert found == [(key, sum(range(key, 50, count)) * (key != 1)) for key in range(count)]
