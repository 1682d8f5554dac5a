import inspect
import io
import subprocess
import sys
import time
from dataclasses import fields

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import hybridsim_spark
from hybridsim_spark import InputError, cluster_table, estimate, evaluate, explain, hybrid_similarity
from hybridsim_spark.api import progress
from hybridsim_spark.api.keywords import in_keywords
from hybridsim_spark.api.memory import MemoryTable
from hybridsim_spark.cli.config import CommandSettings
from hybridsim_spark.core.settings_by_command import KEYWORDS, SETTINGS
from hybridsim_spark.pipeline import Job
from tests.command import DEMO, ROOT, hybridsim, process
from tests.graphs import Graph, frame, rows_of, token_graph, worked_example
from tests.oracle import SCORES

LONG = 2**60 + 1  # which no float can hold
MARKUP = "<script>&"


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
        ({"edge_where": "kind = 1"}, "edge_where is no condition"),
        ({"same": "y"}, 'no column "y"'),
        ({"rank_by": "best"}, "combined, contextual, neighbor, content"),
        ({"all_pairs": True, "max_rows": 11}, "about 12 rows.* with top_k or a stricter threshold, or raise max_rows"),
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
    assert "809,100" in found._repr_html_()


def test_importing_starts_nothing():
    subprocess.run(
        [sys.executable, "-c", "import hybridsim_spark, sys; assert 'pyspark' not in sys.modules"], check=True
    )


@pytest.mark.parametrize("name", KEYWORDS)
def test_a_signature_has_its_settings_and_their_defaults(name):
    parameters = inspect.signature(getattr(hybridsim_spark, name)).parameters
    defaults = {spec.name: spec.default for spec in fields(CommandSettings) if spec.name != "options"}

    assert sorted(parameters) == sorted(KEYWORDS[name])
    for parameter in list(parameters.values())[2:]:
        assert parameter.kind is parameter.KEYWORD_ONLY
        assert parameter.annotation is not parameter.empty
        assert parameter.default in (defaults.get(parameter.name, parameter.default), None, parameter.empty)


def test_every_setting_belongs_to_a_command():
    visible = {spec.name for spec in fields(CommandSettings) if spec.metadata["help"]}

    assert {name for names in SETTINGS.values() for name in names} == visible


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (hybrid_similarity, {"topk": 3}, 'Did you mean "top_k"'),
        (hybrid_similarity, {"clusters": 3}, "a setting of cluster, cluster_table. Drop it"),
        (hybrid_similarity, {"tables": "content"}, 'In Python it is "rank_by"'),
        (hybrid_similarity, {"content_fields": ()}, "does not take"),
        (hybrid_similarity, {"measure": "cosine", "option": {"iff": "log"}}, 'Did you mean "idf"'),
        (hybrid_similarity, {"content": None}, "content with content"),
        (hybrid_similarity, {"content": {"x": -1}}, "at least 0"),
        (hybrid_similarity, {"edges": None}, "and one of edges"),
        (hybrid_similarity, {"vertices": nx.Graph()}, "or one GraphFrame or networkx graph"),
        (hybrid_similarity, {"vertices": [1, 2]}, "The vertex table must be .* not a list"),
        (hybrid_similarity, {"sources": 7}, "a list of ids or a path, not a"),
        (hybrid_similarity, {"pairs": ("ab", "cd")}, "lists 'ab', which is not a pair of ids"),
        (explain, {"pair": (1, 2), "top_k": 3}, 'explain does not take "top_k"'),
        (explain, {"pair": "ab"}, "two vertex ids"),
        (evaluate, {"objective": "knn_accuracy"}, "their column with label"),
    ],
)
def test_refusals_that_need_no_data(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(**{"vertices": "nowhere", "edges": "nowhere", "content": "x"} | arguments)


def test_a_command_refuses_another_commands_flag(capsys):
    assert hybridsim("explain", DEMO, "--pair", 1, 2, "--top-k", 3) == 2
    assert 'explain does not take "--top-k". It is a setting of run, estimate' in capsys.readouterr().err


def test_an_unfit_profile_is_refused_before_any_table_is_scored(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.delattr(Job, "table")
    flags = ["--content", "title", "--measure", "edit", "--tables", "combined,profile", "--output", tmp_path]
    tables = ["--vertices", ROOT / "conf/sample/articles.csv", "--edges", ROOT / "conf/sample/links.csv"]

    assert hybridsim("run", *tables, *flags) == 2
    assert "The profile table needs" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Use --algorithm spectral.", 'Use algorithm="spectral".'),
        ("Use --tables profile --content-weight 0.3: it wins.", 'Use rank_by="profile", content_weight=0.3: it wins.'),
        ("Give either --clusters K, or an --algorithm that", "Give either clusters=K, or an algorithm that"),
        ('No label in "a" --label ". Name one with --label.', 'No label in "a" --label ". Name one with label.'),
        ('It has no column "x". Its columns: id, --top-k.', None),
        ("/data/--seed is empty. Start Spark with --packages, or --jars.", None),
    ],
)
def test_messages_name_keywords(message, expected):
    assert in_keywords(message) == (expected or message)


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        ([LONG, None, np.nan, pd.NA], pa.int64(), [LONG, None, None, None]),
        (pd.array([LONG, None], "Int64"), pa.int64(), [LONG, None]),
        ([np.array([1, 2], np.float32), np.nan], pa.list_(pa.float32()), [[1, 2], None]),
        ([{"a"}, ["b"], ()], pa.list_(pa.string()), [["a"], ["b"], []]),
        ([{"a": 1}, {}, None], pa.map_(pa.string(), pa.float64()), [[("a", 1)], [], None]),
        ([[(7, 0.5)], []], pa.map_(pa.int64(), pa.float64()), [[(7, 0.5)], []]),
        ([{"a": "b"}], pa.struct({"a": pa.string()}), [{"a": "b"}]),
        ([Vectors.sparse(2, {1: 3})], pa.list_(pa.float64()), [[0, 3]]),
    ],
)
def test_pandas_cells_keep_their_values(cells, kind, values):
    table = pd.DataFrame({"x": pd.Series(cells, dtype=getattr(cells, "dtype", object))})

    found = MemoryTable.of(table, "The table").to_arrow(["x"])["x"]

    assert (found.type, found.to_pylist()) == (kind, values)


def test_a_column_of_mixed_types_is_named():
    with pytest.raises(InputError, match='no one type in its column "x"'):
        MemoryTable.of(pd.DataFrame({"x": [1, "a"]}), "The table").to_arrow(["x"])


def as_networkx(graph):
    made = nx.Graph(graph.edges)
    made.add_nodes_from(
        (id, {"x": set(x), "unused": object()}) for id, x in zip(graph.ids, graph.contents, strict=True)
    )
    return made


def as_pandas(graph):
    vertices = pd.DataFrame({"x": map(np.array, graph.contents), "unused": object()}, pd.Index(graph.ids, name="id"))
    return vertices, pd.DataFrame([*graph.edges, (LONG, None)], dtype=object)


def as_polars(graph):
    vertices = pl.DataFrame({"id": graph.ids, "x": [list(map(str, x)) for x in graph.contents]})
    edges = pl.DataFrame([*graph.edges, (LONG, None)], ["src", "dst"], orient="row")
    return vertices.lazy(), edges.cast(pl.String).cast(pl.Categorical)


@pytest.mark.parametrize(
    ("tables", "settings"),
    [
        (as_pandas, {"sources": np.array([LONG, LONG + 2]), "targets": pl.Series(range(LONG, LONG + 4))}),
        (as_polars, {}),
        (lambda graph: (pa.table({"id": graph.ids, "x": graph.contents}), graph.edges), {"pairs": [(LONG, LONG + 1)]}),
        (lambda graph: [as_networkx(graph)], {"direction": "out"}),
    ],
    ids=["pandas", "polars", "arrow", "networkx"],
)
def test_tables_in_memory(spark, tables, settings):
    example = worked_example()
    ids = {id: LONG + at for at, id in enumerate(example.ids)}
    graph = Graph(list(ids.values()), example.contents, [(ids[a], ids[b]) for a, b in example.edges])

    rows = rows_of(hybrid_similarity(*tables(graph), content="x", all_pairs="pairs" not in settings, **settings))

    assert len(rows) == (1 if "pairs" in settings else 6 if "sources" in settings else 12)
    graph.oracle().check_scores(rows)


def test_a_table_has_a_report_and_shows_text_as_text(spark):
    vertices = pd.DataFrame({"id": [MARKUP, "b", "c"], "x": [["p", "q"], ["p"], ["q"]]})

    table = hybrid_similarity(vertices, [("b", "c")], content="x", rank_by="content", show="x", top_k=1)

    assert isinstance(table, DataFrame)
    assert (table.report["rows"], table.report["recall"]) == (3, None)
    assert table.report["concentration"]["commonest_dst"][0] == {"id": MARKUP, "rows": 2, "share_of_lists": 2 / 3}
    explained = explain(vertices, [("b", MARKUP)], content="x", pair=(MARKUP, "b"))
    for html in (table._repr_html_(), explained._repr_html_()):
        assert "&lt;script&gt;&amp;" in html
        assert "<script" not in html
        assert ">0.5000<" in html


def test_a_stored_table_of_distances_is_clustered_as_one(spark, tmp_path):
    rows = [(a, b, 0.1 if a // 3 == b // 3 else 9.0) for a in range(6) for b in range(6) if a != b]
    table = frame(spark, rows, "src long, dst long, combined double").withMetadata("combined", {"distance": True})
    table.write.parquet(str(tmp_path / "table"))

    found = cluster_table(
        tmp_path / "table", pd.DataFrame({"id": range(6), "y": list("aaabbb")}), clusters=2, label="y"
    )

    assert list(rows_of(found).cluster) == [0, 0, 0, 1, 1, 1]
    assert found.report["accuracy"] == 1


@pytest.mark.parametrize(("quiet_seconds", "shown"), [(0.01, True), (60, False)])
def test_only_a_long_call_shows_progress(spark, monkeypatch, quiet_seconds, shown):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr(sys, "stdout", notebook := io.StringIO())
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    stages, deadline = progress.FollowedStages(spark, None), time.monotonic() + (30 if shown else 0.1)

    with stages.step("combined"), stages.progress():
        while not notebook.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)

    assert (" combined" in notebook.getvalue()) == shown
    assert notebook.getvalue().endswith(" \r") == shown  # erased


@pytest.mark.slow
def test_an_evaluation_advises_in_keywords_and_shows_its_page(spark):
    sample = ROOT / "conf/sample"

    found = evaluate(sample / "articles.csv", sample / "links.csv", content="text", label="topic")

    assert 'rank_by="' in found.figures["advice"]
    assert found.figures["verdict"].partition(":")[0] in found._repr_html_().partition("<iframe sandbox")[2]


STARTING = """
from pathlib import Path
from hybridsim_spark import hybrid_similarity

sample = Path("conf/sample")
table = hybrid_similarity(sample / "articles.csv", sample / "links.csv", content="text", sources=[1], top_k=3)
print("rows", table.count(), table.sparkSession.conf.get("spark.ui.enabled"))
"""


@pytest.mark.slow
def test_a_call_starts_a_session_and_keeps_it():
    assert "rows 3 false" in process(sys.executable, "-c", STARTING)
