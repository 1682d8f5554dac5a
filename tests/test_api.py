import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from hybridsim_spark import InputError, estimate, hybrid_similarity
from tests.graphs import Graph, frame, rows_of, token_graph, worked_example
from tests.oracle import SCORES


@pytest.fixture(scope="module")
def example(spark):
    return worked_example().frames(spark)


def test_the_worked_example(example):
    rows = hybrid_similarity(*example, content="x", all_pairs=True).toPandas().set_index(["src", "dst"])

    assert (len(rows), tuple(rows.columns)) == (12, SCORES)
    np.testing.assert_allclose(
        rows.loc[[("a", "b"), ("b", "a"), ("a", "c"), ("a", "d"), ("c", "d")]],
        [
            [1 / 3, 1 / 2, 3 / 4, 13 / 24],
            [1 / 3, 1, 3 / 4, 13 / 24],
            [0, 1 / 3, 1 / 3, 1 / 6],
            [2 / 3, 2 / 3, 2 / 3, 2 / 3],
            [1 / 4, 1 / 4, 11 / 24, 17 / 48],
        ],
    )


def test_given_pairs_come_back_as_given(spark):
    graph = token_graph(60)
    a, b, c = graph.ids[:3]
    pairs = [(a, b), (a, b), (b, a), (c, c), *zip(graph.ids, graph.ids[::-1], strict=True)]

    rows = hybrid_similarity(
        *graph.frames(spark), content="x", pairs=frame(spark, pairs, "src long, dst long"), task_memory=0.02
    ).toPandas()

    assert sorted(zip(rows.src, rows.dst, strict=True)) == sorted(pairs)
    graph.oracle().check_scores(rows)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pairs": [("a", "z")]}, 'the id "z", which no vertex has'),
        ({"pairs": [("a", "b")], "top_k": 3}, "cannot go with top_k"),
        ({"sources": [("z", "z")], "id": "id"}, 'no column "id"'),
        ({"content": "xx"}, 'Did you mean "x"'),
        ({"topk": 3}, 'Did you mean "top_k"'),
        ({"rank_by": "best"}, "combined, contextual, neighbor, content"),
        ({"all_pairs": True, "max_rows": 11}, "about 12 rows"),
    ],
)
def test_refusals(spark, example, settings, message):
    frames = {
        name: frame(spark, rows, "src string, dst string") for name, rows in settings.items() if type(rows) is list
    }
    with pytest.raises(InputError, match=message):
        hybrid_similarity(*example, **{"content": "x"} | settings | frames)


def test_column_names_are_never_sql(spark, example):
    odd = "a.b`); drop -- "
    vertices = example[0].select(F.col("id").alias("The ID"), F.col("x").alias(odd), F.upper("id").alias("rank"))
    edges = example[1].toDF("from.", "`to`")

    table = hybrid_similarity(
        vertices, edges, id="the id", src="FROM.", dst="`to`", content=[odd], show=["Rank", odd], top_k=1
    )

    rows = rows_of(table)
    worked_example().oracle().check(rows, top_k=1)
    assert list(rows.dst_rank) == list(rows.dst.str.upper())
    assert list(rows[f"src_{odd}"][0]) == [1, 2]


def test_ties_go_by_dst_and_a_score_at_the_threshold_is_in(spark):
    graph = Graph([9, 10, 2, -1], [list(range(10)), [0, 1, 2], [3, 4, 5], [6, 7, 8]], [])

    rows = hybrid_similarity(*graph.frames(spark), content="x", threshold=0.1 + 0.2, top_k=99).toPandas()

    assert list(rows[rows.src == 9].sort_values("rank").dst) == [-1, 2, 10]
    assert len(rows) == 6


@pytest.mark.parametrize(
    ("graph", "settings"), [(Graph([1], [[1]], []), {}), (worked_example(), {"threshold": 0.99, "top_k": 2})]
)
def test_an_empty_table_has_its_schema(spark, graph, settings):
    table = hybrid_similarity(*graph.frames(spark), content="x", **settings)

    assert (table.count(), table.columns) == (0, ["src", "dst", *SCORES, "rank"])


def test_rows_do_not_depend_on_order_or_partitions(spark):
    graph = token_graph(120)
    frames = graph.frames(spark)
    jumbled = [table.repartition(5, F.expr("reflect('java.lang.Math', 'random')")) for table in frames]
    before = spark.conf.getAll if hasattr(spark.conf, "getAll") else spark.sql("set").collect()

    first = rows_of(hybrid_similarity(*frames, content="x", task_memory=0.03))
    assert before == (spark.conf.getAll if hasattr(spark.conf, "getAll") else spark.sql("set").collect())
    spark.conf.set("spark.sql.shuffle.partitions", 3)
    try:
        second = rows_of(hybrid_similarity(*jumbled, content="x", task_memory=0.03))
    finally:
        spark.conf.set("spark.sql.shuffle.partitions", 2)

    graph.oracle().check(first, top_k=10)
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_the_estimate_is_near_the_table(spark):
    graph = token_graph(900)
    true_rows = np.isfinite(graph.oracle().selectable("combined", threshold=0.2)).sum()

    found = estimate(*graph.frames(spark), content="x", threshold=0.2)

    assert found.pairs == 900 * 899
    assert found.rows == pytest.approx(true_rows, rel=0.15)
    assert found.core_hours.keys() == {"exact", "lsh"}


def test_importing_starts_nothing():
    subprocess.run(
        [sys.executable, "-c", "import hybridsim_spark, sys; assert 'pyspark' not in sys.modules"], check=True
    )
