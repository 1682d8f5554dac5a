"""Worked values, awkward content, and content that is refused."""

import json
import logging
import threading
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from hybridsim_spark import InputError, hybrid_similarity, measures
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.measures.integers import meaning_of_rows
from hybridsim_spark.measures.names import make, title_of
from tests.graphs import Graph, frame
from tests.measures import formulas as f
from tests.measures.jobs import content_scores, job_of, quick_job, table

NAN = float("nan")
FLOATS = "array<double>"
ONE_EDGE = pa.table({"src": [1], "dst": [2]})


def two(a, b, kind):
    return Graph(["v", "w"], [a, b], [], kind)


@pytest.mark.parametrize(
    ("graph", "measure", "score"),
    [
        (two([0.0, 2.0, 1.0, 0.0, 3.0], [1.0, 2.0, 0.0, 0.0, 0.0], FLOATS), "tanimoto", 4 / 15),
        (two([0.0, 2.0, 1.0, 0.0, 3.0], [1.0, 2.0, 0.0, 0.0, 0.0], FLOATS), "jaccard", 1 / 4),
        (two([1.0, -2.0], [-3.0, 6.0], FLOATS), "cosine", -1),
        (two([1, -2, 3], [-1, 2, -3], "array<tinyint>"), "auto", -1),
        (two([1, -2, 3], [-1, 2, -3], "array<long>"), "cosine", -1),
        (two([0, 3], [3, 0], "array<int>"), "euclidean", 18**0.5),
        (two([0, 3], [3, 0], "array<int>"), "auto", 1),
        (two([5, 9], [9, 5, 7], "array<int>"), "manhattan", 1),
        (two("caf\u00e9", "cafe\u0301", "string"), "edit", 0),
        (two("caf\u00e9", "cafe\u0301", "string"), "lcs", 1),
        (two(["caf\u00e9"], ["cafe\u0301"], "array<string>"), "edit", 0),
        (two("caf\u00e9", "cafe\u0301", "string"), "matching", 1),
        (two(0.0, -0.0, "double"), "matching", 1),
    ],
)
def test_worked_values(graph, measure, score):
    assert content_scores(job_of(graph, measure=measure))[0, 1] == pytest.approx(score, abs=1e-12)


@pytest.mark.parametrize(
    ("graph", "measure", "message"),
    [
        (two([1.0], [NAN], FLOATS), "cosine", 'vertex "w" .* NaN'),
        (two([1.0], [float("-inf")], FLOATS), "tanimoto", 'vertex "w" .* infinite'),
        (two([1.0], [1e151], FLOATS), "cosine", 'vertex "w" .* beyond ±1e150'),
        (two([1.0], [1e151], FLOATS), "dtw", 'vertex "w" .* beyond ±1e150'),
        (two(1.0, -1e151, "double"), "mixed", 'vertex "w" .* beyond ±1e150'),
        (two(1.0, float("inf"), "double"), "mixed", 'vertex "w" .* infinite'),
        (two([7, 7, 20], [3, 20, 3], "array<int>"), "auto", "lists=tokens or lists=vector"),
        (two("a", "b", "string"), "shared_neighbors", "No vertex has a neighbour"),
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
def test_unfit_content(graph, measure, message):
    with pytest.raises(InputError, match=message):
        job_of(graph, measure=measure)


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
def test_refused_before_any_table_is_read(settings, message):
    with pytest.raises(InputError, match=message):
        measures.build(Settings(content="x", **settings))


@pytest.mark.parametrize(
    ("columns", "measure"),
    [
        ("kind", "tfidf"),
        ("tokens", "jaccard"),
        ("vector", "cosine"),
        ("bag", "cosine"),
        ("kind,id", "mixed"),
        ("kind,prose", "tfidf"),
        ("kind,title", "tfidf"),
        ("kind,chinese", "tfidf"),
        ("kind,zone", "mixed"),
        ("kind,day", "mixed"),
    ],
)
def test_auto(columns, measure):
    ids = range(60)
    vertices = pa.table(
        {
            "id": ids,
            "kind": [str(id % 3) for id in ids],
            "tokens": [[id, id + 9] for id in ids],
            "vector": [[1.0]] * 60,
            "bag": pa.array([{"a": 1.0}] * 60, pa.map_(pa.string(), pa.float64())),
            "prose": ["word " * 20] * 60,
            "title": [f"tool for x{id}" for id in ids],
            "chinese": ["北京" + "天地玄黄宇宙洪荒日月盈昃"[max(id % 9 - 1, 0) :][: 1 + id % 4] for id in ids],
            "zone": ["Europe/Oslo" if id % 4 else "America/New York" for id in ids],
            "day": [str(np.datetime64("2020-01-01") + id) for id in ids],
        }
    )

    job = quick_job((vertices, ONE_EDGE), content=columns)

    assert title_of(job.fields[0].measure) == measure


RANDOM = np.random.default_rng(0)
DISTINCT = np.array([RANDOM.choice(200, 40, replace=False) for _ in range(50)])


@pytest.mark.parametrize(
    ("rows", "meanings"),
    [
        (DISTINCT, "tokens tokens"),
        (DISTINCT - 1, "tokens tokens"),
        (np.where(np.arange(40) < RANDOM.integers(3, 40, (50, 1)), DISTINCT + 1, 0), "tokens tokens"),
        (RANDOM.zipf(1.3, (50, 40)) % 30_000, "tokens tokens"),
        (RANDOM.integers(-(2**31), 2**31, (50, 8)), "tokens tokens"),
        (RANDOM.normal(0, 30, (50, 64)).astype(int), "vector vector"),
        (RANDOM.integers(0, 2, (50, 16)), "vector vector"),
        (RANDOM.poisson(0.3, (50, 100)), "vector vector"),
        (RANDOM.integers(0, 256, (50, 128)), "vector tokens"),
        (RANDOM.integers(1, 6, (50, 10)), "None tokens"),
    ],
    ids=["ids", "unknown", "padded", "words", "hashes", "signed", "flags", "counts", "unsigned", "ratings"],
)
def test_integer_lists_of_one_length(rows, meanings):
    assert [str(meaning_of_rows(rows, expects)) for expects in ("either", "tokens")] == meanings.split()


def test_empty_strings_match_nothing():
    job = job_of(Graph([1, 2, 3, 4], ["", "", "a", "a"], [], "string"), measure="iof")

    assert content_scores(job)[[0, 2], [1, 3]].tolist() == [0, 1]


class Stateful:
    thread = None

    def scores(self, left, right):
        self.thread = self.thread or threading.get_ident()
        assert self.thread == threading.get_ident()
        return np.ones((len(left), len(right)))


def test_threads_never_share_a_users_object():
    job = job_of(two("a", "b", "string"), measure=Stateful())

    assert content_scores(job).all()  # in this thread, and then in the runner's
    assert table(job).content.tolist() == [1, 1]


def test_a_matrix_file_is_read_once(tmp_path):
    (tmp_path / "dna.txt").write_text("# transitions\n   A  G\nA  2 -1\nG -1  3\n")

    measure = make("alignment", {"matrix": f"{tmp_path}/dna.txt"})
    (tmp_path / "dna.txt").unlink()

    assert replace(measure).table == [[2, -1], [-1, 3]]


@pytest.mark.parametrize(
    ("match", "gap_open", "gap_extend", "length"),
    [(5, 1000, 1000, 40), (5, 100.01, 99, 9), (5, 999.99, 999.99, 25_000), (2000, 10, 1, 40), (1e10, 10, 1, 9)],
)
def test_alignment_overflows_no_integer(tmp_path, match, gap_open, gap_extend, length):
    (tmp_path / "dna.txt").write_text(f"   A  G\nA  {match} -1\nG -1  3\n")
    options = {"matrix": f"{tmp_path}/dna.txt", "gap_open": gap_open, "gap_extend": gap_extend}
    aligner = make("alignment", options)._aligner()
    scale = aligner.gaps[0] / gap_open
    scores = {"AA": match, "AG": -1, "GA": -1, "GG": 3}

    one_gap, mixed = (
        next(aligner.scores(a, [b], aligner.substitutions())) / scale
        for a, b in (("A" * length, "A" * min(20, length - 2)), ("AGGAAGA", "GAAG"))
    )

    kept = min(20, length - 2)
    assert one_gap == pytest.approx(kept * match - gap_open - (length - kept - 1) * gap_extend)
    own = ((4 * match + 9) * (2 * match + 6)) ** 0.5
    assert mixed == pytest.approx(f.alignment(scores, gap_open, gap_extend)("AGGAAGA", "GAAG") * own)


def test_an_unreachable_vertex_is_in_no_top_k():
    graph = Graph([1, 2, 3], [[], [], []], [(1, 2)])

    rows = table(job_of(graph, measure="shortest_path")).itertuples()

    assert sorted((row.src, row.dst, row.content) for row in rows) == [(1, 2, 1), (2, 1, 1)]


def test_a_graph_measure_refuses_a_large_graph():
    with pytest.raises(InputError, match="50,001 vertices"):
        hybrid_similarity(pa.table({"id": range(50_001)}), ONE_EDGE, measure="pagerank")


def test_a_nearly_unique_category_is_named(caplog):
    graph = Graph(list(range(20)), [f"name {i}" for i in range(20)], [], "string")

    with caplog.at_level(logging.WARNING):
        job_of(graph, measure="matching")

    assert 'Nearly every value of "x" is unique' in caplog.text


def test_a_learned_distance_finds_the_feature_that_matters():
    random = np.random.default_rng(0)
    graph = Graph(list(range(40)), [[5.0 * (i % 2), random.random()] for i in range(40)], [], FLOATS)
    examples = [(a, b, a % 2 == b % 2) for a in range(40) for b in range(a % 5, a, 5)]
    examples += [(a, a + 1, False) for a in range(39)]
    options = {"examples": frame(examples, "src long, dst long, similar boolean")}

    statistics = job_of(graph, measure="learned", options=options).fields[0].statistics

    model = json.loads(json.dumps(statistics.model))
    assert [feature["weight"] for feature in model["features"]] == pytest.approx([0.2, 0], abs=1e-9)
    assert statistics.notes["held_out_error"]["rmse"] < 1e-9


@pytest.mark.parametrize("rows", [[(1, 2, 0.5), (2, 1, 0.6)], [(1, 2, None)], [(1, 2, NAN)], [(1, 9, 0.5)]])
def test_precomputed_scores_are_checked(rows):
    options = {"table": frame(rows, "src long, dst long, score double")}

    with pytest.raises(InputError, match=r'scores "1" and "2"|names the id "9"'):
        hybrid_similarity(*Graph([1, 2], [[], []], []).frames(), measure="precomputed", options=options)


@pytest.mark.parametrize(
    ("content", "measure", "options"),
    [("kind", "iof", {"normalize": True}), ("kind,size", "mixed", {"categorical": "goodall"}), ("text", "lsa", {})],
)
def test_earlier_statistics_keep_the_scores(content, measure, options):
    old = [(i, "aab"[i % 3], float(i * i), ["red fox", "red owl", "sea owl", "elm"][i % 4]) for i in range(9)]
    new = [(i, "bbcc"[i % 4], 1000.0, "sea fox yak") for i in range(9, 13)]
    columns = "id long, kind string, size double, text string"
    settings = {"content": content, "measure": measure, "options": options}
    first = quick_job((frame(old, columns), ONE_EDGE), **settings)
    second = quick_job((frame(old + new, columns), ONE_EDGE), runner=first.runner, **settings)

    kept = content_scores(replace(second, fields=measures.fit_content(second.corpus, first.fields)))

    np.testing.assert_allclose(kept[:9, :9], content_scores(first), atol=1e-12)
    assert not np.allclose(content_scores(second)[:9, :9], content_scores(first))
    assert kept[10, 11] > kept[9, 10] or measure == "lsa"  # the new value c matches itself


@pytest.mark.parametrize(
    "printed", ["0.1,0.9,-0.2", "{1e-3,2.5}", "[ 3 -1\n 4]", "tensor([0.5, 1.], dtype=x)", "(.5; .25)"]
)
def test_a_vector_in_a_text_column_is_never_scored_as_words(printed):
    with pytest.raises(InputError, match='"x" is text that holds lists of numbers'):
        job_of(two(printed, printed, "string"))
