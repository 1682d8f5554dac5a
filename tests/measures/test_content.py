"""Worked values, awkward content, and content that is refused."""

import json
import logging

import numpy as np
import pytest

from hybridsim_spark import InputError, hybrid_similarity, measures
from hybridsim_spark.job import Inputs, Job
from hybridsim_spark.settings import Settings
from hybridsim_spark.spark.stages import Stages
from tests.graphs import Graph, frame

NAN = float("nan")
FLOATS = "array<double>"


def two(a, b, kind):
    return Graph(["v", "w"], [a, b], [], kind)


@pytest.mark.parametrize(
    ("graph", "measure", "score"),
    [
        (two([0.0, 2.0, 1.0, 0.0, 3.0], [1.0, 2.0, 0.0, 0.0, 0.0], FLOATS), "tanimoto", 4 / 15),
        (two([0.0, 2.0, 1.0, 0.0, 3.0], [1.0, 2.0, 0.0, 0.0, 0.0], FLOATS), "jaccard", 1 / 4),
        (two([1.0, -2.0], [-3.0, 6.0], FLOATS), "cosine", -1),
    ],
)
def test_worked_values(spark, graph, measure, score):
    rows = hybrid_similarity(*graph.frames(spark), content="x", measure=measure, all_pairs=True).collect()

    assert [row.content for row in rows] == pytest.approx([score, score], abs=1e-12)


@pytest.mark.parametrize(
    ("graph", "measure", "message"),
    [
        (two([1.0], [NAN], FLOATS), "cosine", 'vertex "w" .* NaN'),
        (two([1.0], [float("-inf")], FLOATS), "tanimoto", 'vertex "w" .* infinite'),
        (two([None], [1.0], FLOATS), "dtw", 'vertex "v" .* null'),
        (two([1.0], [1.0, 2.0], FLOATS), "cosine", 'vertex "v" has 1 numbers and vertex "w" has 2'),
        (two([1.0], None, FLOATS), "euclidean", 'vertex "w" .* is null'),
        (two("a", None, "string"), "edit", 'vertex "w" .* is null'),
        (two("", None, "string"), "auto", 'Every vertex has empty content in "x"'),
        (two([1.0, 2.0], [3.0, 4.0], FLOATS), "jaccard", "hardly any zeros"),
        (two("a", "b", "string"), "dtw", "dtw cannot compare text.* Measures that can: jaccard, .*edit"),
        (two("ACD", "AC1", "string"), "alignment", 'vertex "w" .* letter that PAM250 lacks'),
        (two("a", "a" * (2**24 + 1), "string"), "edit", 'vertex "w" .* limit of 16 MB'),
        (two("a", "b", "string"), lambda a, b: NAN, "gave nan for"),
        (two("a", "b", "string"), lambda a, b: float(a < b), "symmetric"),
    ],
)
def test_unfit_content(spark, graph, measure, message):
    with pytest.raises(InputError, match=message):
        hybrid_similarity(*graph.frames(spark), content="x", measure=measure)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"measure": "jacard"}, 'Did you mean "jaccard"'),
        ({"measure": "dtw", "options": {"windo": 1}}, 'Did you mean "window".* Its options: '),
        ({"measure": "tfidf", "options": {"idf": "okapi"}}, "none, log, bm25"),
        ({"measure": "tfidf", "options": {"stop_words": "klingon"}}, "english"),
        ({"measure": "iof", "options": {"as_distance": "true"}}, "normalize=true"),
        ({"measure": "cosine", "options": {"as_similarity": True}}, "similarity already"),
        ({"measure": "alignment", "options": {"matrix": "PAM251"}}, "PAM250"),
        ({"measure": "edit", "method": "lsh"}, "edit has no lsh"),
        ({"measure": "jaccard", "method": "lsh", "threshold": 0}, "threshold 0"),
        ({"measure": "no.such:thing"}, "cannot be loaded"),
    ],
)
def test_refused_without_spark(settings, message):
    with pytest.raises(InputError, match=message):
        measures.build(Settings(content="x", **settings))


@pytest.mark.parametrize(
    ("columns", "measure"),
    [("t", "tfidf"), ("l", "jaccard"), ("v", "cosine"), ("m", "cosine"), ("t,n", "mixed"), ("t,p", "tfidf")],
)
def test_auto(spark, columns, measure):
    vertices = spark.sql("select 'a' t, array(1) l, array(1D) v, map('a', 1D) m, 1 n, repeat('word ', 20) p")

    assert measures.choose(Settings(content=columns), vertices)[0].measure == measure


def test_a_matrix_file_is_read(tmp_path):
    (tmp_path / "dna.txt").write_text("# transitions\n   A  G\nA  2 -1\nG -1  3\n")

    aligner = measures.build(Settings(content="x", measure="alignment", options={"matrix": f"{tmp_path}/dna.txt"}))

    assert aligner._aligner().table.tolist() == [[2, -1], [-1, 3]]


def test_an_unreachable_vertex_is_in_no_top_k(spark):
    graph = Graph([1, 2, 3], [[], [], []], [(1, 2)])

    rows = hybrid_similarity(*graph.frames(spark), measure="shortest_path").collect()

    assert sorted((row.src, row.dst, row.content) for row in rows) == [(1, 2, 1), (2, 1, 1)]


def test_a_graph_measure_refuses_a_large_graph(spark):
    with pytest.raises(InputError, match="50,001 vertices"):
        hybrid_similarity(spark.range(50_001), spark.sql("select 1 src, 2 dst"), measure="pagerank")


def test_a_nearly_unique_category_is_named(spark, caplog):
    graph = Graph(list(range(20)), [f"name {i}" for i in range(20)], [], "string")

    with caplog.at_level(logging.WARNING):
        graph.job(spark, measure="matching")

    assert 'Nearly every value of "x" is unique' in caplog.text


def test_a_learned_distance_finds_the_feature_that_matters(spark):
    random = np.random.default_rng(0)
    graph = Graph(list(range(40)), [[5.0 * (i % 2), random.random()] for i in range(40)], [], FLOATS)
    examples = [(a, b, a % 2 == b % 2) for a in range(40) for b in range(a % 5, a, 5)]
    examples += [(a, a + 1, False) for a in range(39)]
    options = {"examples": frame(spark, examples, "src long, dst long, similar boolean")}

    fitted = Job.prepare(
        Inputs(*graph.frames(spark)), Settings(content="x", measure="learned", options=options), Stages(spark)
    ).fitted

    model = json.loads(json.dumps(fitted.model))
    assert [feature["weight"] for feature in model["features"]] == pytest.approx([0.2, 0], abs=1e-9)
    assert fitted.notes["held_out_error"]["rmse"] < 1e-9
