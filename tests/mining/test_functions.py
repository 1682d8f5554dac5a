import numpy as np
import pytest
from pyspark.sql import functions as F

from hybridsim_spark import InputError, RunError, classify, cluster, cluster_table, evaluate, explain
from tests.graphs import Graph, frame, planted_graph, rows_of, token_graph, worked_example


def test_cluster_finds_the_planted_groups(spark):
    rows = rows_of(cluster(*planted_graph().frames(spark), content="x", clusters=3))

    assert list(rows.cluster) == [id % 3 for id in range(60)]


@pytest.mark.parametrize("algorithm", ["spectral", pytest.param("power-iteration", marks=pytest.mark.slow)])
def test_a_computed_table_gives_a_row_for_every_vertex(spark, algorithm):
    pairs = [(a, b, 1.0 if a % 3 == b % 3 else 0.05) for a in range(45) for b in range(a)]
    table = frame(spark, pairs, "src long, dst long, combined double")

    rows = rows_of(cluster_table(table, spark.range(46), clusters=3, algorithm=algorithm))

    assert list(rows.id) == list(range(46))
    assert list(rows.cluster[:45]) == [id % 3 for id in range(45)]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({}, InputError, "either --clusters K"),
        ({"algorithm": "components"}, InputError, "--threshold"),
        ({"algorithm": "label-propagation"}, RunError, "GraphFrames JAR.*--packages io.graphframes:graphframes-spark"),
    ],
)
def test_cluster_refusals(spark, settings, error, message):
    with pytest.raises(error, match=message):
        cluster(*worked_example().frames(spark), content="x", **settings)


def test_classify_weighs_the_nearest_labelled_vertices(spark):
    graph = token_graph(50)
    graph.ids, graph.contents = [*graph.ids, 999], [*graph.contents, [777]]
    vertices, edges = graph.frames(spark)
    vertices = vertices.withColumn("y", F.expr("if(id % 2 = 0, pmod(id, 3), null)"))

    rows = rows_of(classify(vertices, edges, content="x", label="y", top_k=25))

    oracle, ids = graph.oracle(), np.array(graph.ids)
    assert list(rows.id) == sorted(ids[ids % 2 == 1])
    assert rows.iloc[-1, 1:].isna().all()  # nothing is like the last vertex
    for id, label, confidence in rows.dropna().itertuples(index=False):
        votes = np.bincount(ids % 3, oracle.combined[oracle.index[id]] * (ids % 2 == 0))
        assert (votes[int(label)], confidence) == pytest.approx((votes.max(), votes.max() / votes.sum()))
    assert len(rows.dropna()) == oracle.combined[ids % 2 == 1][:, ids % 2 == 0].any(axis=1).sum()


def test_explain_takes_the_worked_example_apart(spark):
    found = explain(*worked_example().frames(spark), content="x", pair=("a", "b"))

    assert (found.content, found.neighbor, found.contextual, found.combined) == pytest.approx(
        (1 / 3, 0.5, 0.75, 13 / 24)
    )
    assert found.forward.closest == [("a", 1, 0.5), ("c", 0, 0.5)]
    assert found.shared_terms == {"2": 1}


def test_evaluate_matches_the_oracle_and_escapes_its_page(spark):
    planted, tag = planted_graph(), "<script>{{7*7}}"
    names = [f"{tag}{id:02}" for id in planted.ids]
    graph = Graph(names, planted.contents, [(names[a], names[b]) for a, b in planted.edges])
    vertices, edges = graph.frames(spark)
    labels = np.arange(60) % 3 * (np.arange(60) > 9)  # a few are wrong

    found = evaluate(
        vertices.withColumn("y", F.expr("int(right(id, 2)) % 3 * int(int(right(id, 2)) > 9)")),
        edges,
        content="x",
        label="y",
        top_k=5,
    )

    for row in found.figures["by_content_weight"]:
        closeness = graph.oracle(content_weight=row["content_weight"]).selectable("combined", 5)
        nearest = np.argsort(-closeness.round(9), axis=1, kind="stable")[:, :5]
        assert row["precision_at_k"] == pytest.approx((labels[nearest] == labels[:, None]).mean())
    held = found.tested_pairs.query("linked")
    hidden = {frozenset((names[a], names[b])) for a, b in zip(held.src_number, held.dst_number, strict=True)}
    graph.edges = [edge for edge in graph.edges if frozenset(edge) not in hidden]
    np.testing.assert_allclose(held.contextual, graph.oracle().contextual[held.src_number, held.dst_number])
    assert "<script" not in found.to_html()
    assert "&lt;script&gt;{{7*7}}" in found.to_html()
