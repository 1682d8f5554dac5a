import inspect
import io
import subprocess
import sys
import time
from dataclasses import fields
from types import SimpleNamespace

import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hybridsim_spark
from hybridsim_spark import (
    InputError,
    classify,
    cluster,
    cluster_table,
    estimate,
    evaluate,
    explain,
    hybrid_similarity,
    recommend,
    to_matrix,
)
from hybridsim_spark.api.keywords import in_keywords
from hybridsim_spark.app import progress
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.core.settings_by_command import KEYWORDS, SETTINGS
from hybridsim_spark.io.memory import MemoryTable
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.pipeline import Job
from hybridsim_spark.runtime.schemas import noted, notes_of, write_parquet
from tests.command import DEMO, ROOT, hybridsim, process
from tests.graphs import Graph, embedded, frame, rows_of, token_graph, worked_example
from tests.oracle import SCORES

LONG = 2**60 + 1  # which no float can hold
MARKUP = "<script>&"


@pytest.fixture(scope="module")
def example():
    return worked_example().frames()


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


def test_given_pairs_come_back_as_given():
    graph = token_graph(60)
    a, b, c = graph.ids[:3]
    pairs = [(a, b), (a, b), (b, a), (c, c), *zip(graph.ids, graph.ids[::-1], strict=True)]

    rows = hybrid_similarity(
        *graph.frames(), content="x", pairs=frame(pairs, "src long, dst long"), task_memory=0.02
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
def test_refusals(example, settings, message):
    frames = {name: frame(rows, "src string, dst string") for name, rows in settings.items() if type(rows) is list}
    with pytest.raises(InputError, match=message):
        hybrid_similarity(*example, **{"content": "x"} | settings | frames)


def check_odd_names(convert):
    odd = "a.b`); drop -- "
    vertices, edges = worked_example().frames()
    vertices = vertices.rename_columns(["The ID", odd]).append_column("rank", pa.array("ABCD"))
    tables = convert(vertices), convert(edges.rename_columns(["from.", "`to`"]))

    table = hybrid_similarity(*tables, id="the id", src="FROM.", dst="`to`", content=[odd], show=["Rank", odd], top_k=1)

    rows = rows_of(table)
    worked_example().oracle().check(rows, top_k=1)
    assert list(rows.dst_rank) == list(rows.dst.str.upper())
    assert list(rows[f"src_{odd}"][0]) == [1, 2]


def test_column_names_are_never_sql():
    check_odd_names(lambda table: table)


@pytest.mark.slow
def test_a_dataframes_column_names_are_never_sql(spark):
    check_odd_names(lambda table: spark.createDataFrame(table.to_pandas()))


def test_ties_go_by_dst_and_a_score_at_the_threshold_is_in():
    graph = Graph([9, 10, 2, -1], [list(range(10)), [0, 1, 2], [3, 4, 5], [6, 7, 8]], [])

    rows = hybrid_similarity(*graph.frames(), content="x", threshold=0.1 + 0.2, top_k=99).toPandas()

    assert list(rows[rows.src == 9].sort_values("rank").dst) == [-1, 2, 10]
    assert len(rows) == 6


@pytest.mark.parametrize(
    ("graph", "settings"), [(Graph([1], [[1]], []), {}), (worked_example(), {"threshold": 0.99, "top_k": 2})]
)
def test_an_empty_table_has_its_schema(graph, settings):
    table = hybrid_similarity(*graph.frames(), content="x", **settings)

    assert (table.count(), table.columns) == (0, ["src", "dst", *SCORES, "rank"])


def test_rows_do_not_depend_on_order_or_partitions():
    graph, random = token_graph(120), np.random.default_rng(0)
    tables = graph.frames()
    jumbled = [pa.Table.from_batches(rows.take(random.permutation(len(rows))).to_batches(25)) for rows in tables]

    first, second = (rows_of(hybrid_similarity(*own, content="x", task_memory=0.03)) for own in (tables, jumbled))

    graph.oracle().check(first, top_k=10)
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.slow
def test_nor_on_a_dataframes_partitions_and_the_session_is_left_alone(spark):
    from pyspark.sql import functions as F

    graph = token_graph(120)
    frames = [spark.createDataFrame(table.to_pandas()) for table in graph.frames()]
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


def test_the_estimate_is_near_the_table():
    graph = token_graph(900)
    true_rows = np.isfinite(graph.oracle().selectable("combined", threshold=0.2)).sum()

    found = estimate(*graph.frames(), content="x", threshold=0.2)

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
    for parameter in list(parameters.values())[4 if name == "match" else 2 :]:  # after the tables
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
        (hybrid_similarity, {"vertices": None}, "Give a table of vertices"),
        (hybrid_similarity, {"edges": None, "edge_weight": "w"}, "edge_weight needs edges"),
        (hybrid_similarity, {"edges": None, "edge_where": "w > 1"}, "edge_where needs edges"),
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


def test_an_unfit_profile_is_refused_before_any_table_is_scored(tmp_path, monkeypatch, capsys):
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


def column_of(table):
    (batch,) = MemoryTable.of(table, "The table").dataset(Wanted("vertices", ("x",))).batches()
    return batch["x"]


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
        ([SimpleNamespace(toArray=lambda: np.array([0.0, 3.0]))], pa.list_(pa.float64()), [[0, 3]]),
    ],
)
def test_pandas_cells_keep_their_values(cells, kind, values):
    table = pd.DataFrame({"x": pd.Series(cells, dtype=getattr(cells, "dtype", object))})

    found = column_of(table)

    assert (found.type, found.to_pylist()) == (kind, values)


@pytest.mark.parametrize("columns", [["id", "x"], ["x"]], ids=["whole", "selected"])
def test_a_table_that_arrow_has_read_keeps_its_files_notes(tmp_path, columns):
    schema = pa.schema([("id", pa.int64()), noted("x", pa.float64(), {"distance": True})])
    write_parquet([pa.record_batch({"id": [1], "x": [0.5]})], schema, tmp_path / "table.parquet")

    table = MemoryTable.of(pq.read_table(tmp_path / "table.parquet").select(columns), "The table")

    assert notes_of(table.dataset(Wanted("vertices", ("x",))).schema.field("x")) == {"distance": True}


def test_a_column_of_mixed_types_is_named():
    with pytest.raises(InputError, match='no one type in its column "x"'):
        column_of(pd.DataFrame({"x": [1, "a"]}))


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
def test_tables_in_memory(tables, settings):
    example = worked_example()
    ids = {id: LONG + at for at, id in enumerate(example.ids)}
    graph = Graph(list(ids.values()), example.contents, [(ids[a], ids[b]) for a, b in example.edges])

    rows = rows_of(hybrid_similarity(*tables(graph), content="x", all_pairs="pairs" not in settings, **settings))

    assert len(rows) == (1 if "pairs" in settings else 6 if "sources" in settings else 12)
    graph.oracle().check_scores(rows)


def reported_and_escaped(engine):
    vertices = pd.DataFrame({"id": [MARKUP, "b", "c"], "x": [["p", "q"], ["p"], ["q"]]})

    table = hybrid_similarity(vertices, [("b", "c")], content="x", rank_by="content", show="x", top_k=1)

    assert table.report["engine"] == engine
    assert (table.report["rows"], table.report["recall"]) == (3, None)
    assert table.report["concentration"]["commonest_dst"][0] == {"id": MARKUP, "rows": 2, "share_of_lists": 2 / 3}
    explained = explain(vertices, [("b", MARKUP)], content="x", pair=(MARKUP, "b"), engine="embedded")
    for html in (table._repr_html_(), explained._repr_html_()):
        assert "&lt;script&gt;&amp;" in html
        assert "<script" not in html
        assert ">0.5000<" in html
    return table


def test_a_table_has_a_report_and_shows_text_as_text():
    reported_and_escaped("embedded")


def test_on_spark_that_table_is_a_dataframe(spark):
    from pyspark.ml.linalg import Vectors
    from pyspark.sql import DataFrame

    assert isinstance(reported_and_escaped("spark"), DataFrame)
    assert column_of(pd.DataFrame({"x": [Vectors.sparse(2, {1: 3})]})).to_pylist() == [[0, 3]]


def test_the_embedded_table_has_a_dataframes_methods(example, capsys):
    table = hybrid_similarity(*example, content="x", all_pairs=True)

    table.show(2)

    assert (table.count(), table.columns) == (12, ["src", "dst", *SCORES])
    assert table.toPandas().to_dict("records") == table.toArrow().to_pylist()
    header, *rows, note = capsys.readouterr().out.splitlines()
    assert (header.split(), len(rows), note) == (table.columns, 2, "only showing top 2 rows")
    assert "The first 10 of 12 rows" in table._repr_html_()
    with pytest.raises(AttributeError, match=r'no "groupBy".*engine="spark"'):
        table.groupBy("src")
    with pytest.raises(TypeError, match='engine="spark"'):
        table["src"]


def test_other_libraries_and_our_own_functions_take_the_embedded_table(example):
    table = hybrid_similarity(*example, content="x", top_k=1)
    rows = table.toArrow()

    assert pl.DataFrame(table).to_dicts() == rows.to_pylist()
    assert duckdb.sql('from "table"').to_arrow_table().to_pylist() == rows.to_pylist()
    assert rows_of(hybrid_similarity(*example, content="x", pairs=table)).combined.equals(rows_of(table).combined)
    assert hybrid_similarity(example[0], table, content="x", edge_weight="combined").report["graph"]["edges"] == 3
    assert rows_of(cluster_table(table, clusters=2)).equals(rows_of(cluster_table(rows, clusters=2)))
    assert to_matrix(table)[0].sum() == pytest.approx(to_matrix(rows.to_pandas())[0].sum())


def test_edges_may_be_left_out():
    articles, given = ROOT / "conf/sample/articles.csv", {"content": "text"}

    rows = hybrid_similarity(articles, **given).toPandas()

    np.testing.assert_allclose(rows[list(SCORES)], rows[["content"] * len(SCORES)])
    assert estimate(articles, **given).pairs == 24 * 23
    assert explain(articles, **given, pair=(rows.src[0], rows.dst[0])).combined == pytest.approx(rows.content[0])
    assert cluster(articles, **given, clusters=4).toPandas().cluster.nunique() == 4
    assert classify(articles, **given, label="topic").count() == 1
    assert evaluate(articles, **given, label="topic").figures["verdict"]
    assert recommend(articles, **given, top_k=1).count() == 24
    with pytest.raises(InputError, match="edges"):
        evaluate(articles, **given)


def test_a_stored_table_of_distances_is_clustered_as_one(tmp_path):
    rows = [(a, b, 0.1 if a // 3 == b // 3 else 9.0) for a in range(6) for b in range(6) if a != b]
    schema = pa.schema([("src", pa.int64()), ("dst", pa.int64()), noted("combined", pa.float64(), {"distance": True})])
    write_parquet(frame(rows, "src long, dst long, combined double").to_batches(), schema, tmp_path / "table")

    found = cluster_table(
        tmp_path / "table", pd.DataFrame({"id": range(6), "y": list("aaabbb")}), clusters=2, label="y"
    )

    assert list(rows_of(found).cluster) == [0, 0, 0, 1, 1, 1]
    assert found.report["accuracy"] == 1


@pytest.mark.parametrize(("quiet_seconds", "shown"), [(0.01, True), (60, False)])
def test_only_a_long_call_shows_progress(monkeypatch, quiet_seconds, shown):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr(sys, "stdout", notebook := io.StringIO())
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    runner, deadline = embedded(CommandSettings()), time.monotonic() + (30 if shown else 0.1)

    with runner.step("combined"), progress.shown_progress(runner):
        while not notebook.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)

    assert (" combined" in notebook.getvalue()) == shown
    assert notebook.getvalue().endswith(" \r") == shown  # erased


def test_an_evaluation_advises_in_keywords_and_shows_its_page():
    sample = ROOT / "conf/sample"

    found = evaluate(sample / "articles.csv", sample / "links.csv", content="text", label="topic")

    assert 'rank_by="' in found.figures["advice"]
    assert found.figures["verdict"].partition(":")[0] in found._repr_html_().partition("<iframe sandbox")[2]


STARTING = """
from pathlib import Path
from hybridsim_spark import hybrid_similarity

files = Path("conf/sample/articles.csv"), Path("conf/sample/links.csv")
table = hybrid_similarity(*files, content="text", sources=[1], top_k=3, engine="spark")
print("rows", table.count(), table.sparkSession.conf.get("spark.ui.enabled"))
"""


@pytest.mark.slow
def test_a_call_starts_a_session_and_keeps_it():
    assert "rows 3 false" in process(sys.executable, "-c", STARTING)
