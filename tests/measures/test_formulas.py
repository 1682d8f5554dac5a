"""Every measure, through the engine in several blocks, against its formula."""

import datetime
import itertools
import json
import math
import pickle
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import cloudpickle
import numpy as np
import pytest

from hybridsim_spark import measures
from hybridsim_spark.measures.custom import name_of
from hybridsim_spark.measures.fitting import cells_of
from hybridsim_spark.scoring.selection import Selection
from tests.graphs import frame, in_a_task, tangled_edges
from tests.measures import formulas as f
from tests.measures.jobs import content_scores, quick_job, table
from tests.oracle import Oracle, cosines, jaccard, pairwise
from tests.routes import by_route, routes_of

SIZE = 30
random = np.random.default_rng(0)
IDS = list(range(SIZE))
EDGES = tangled_edges(IDS, random)
LENGTHS = [float(length) for length in random.integers(1, 9, len(EDGES))]


def draw(choices, count=SIZE):
    return [choices[i] for i in random.integers(len(choices), size=count)]


WORDS = [[], *(draw(["the", "of", "red", "fox", "dog", "owl", "elm", "oak", "sea"], 1 + i % 9) for i in IDS[1:])]
COUNTS = f.counts(WORDS)
VECTORS = random.standard_normal((SIZE, 4))
SERIES = [random.standard_normal(3 + i % 5) for i in IDS]
LETTERS = ["", *("".join(draw("AWC", 1 + i % 7)) for i in IDS[1:])]
CATEGORIES = list(zip(draw(["x", "x", "y", "z", None]), draw([1, 2, 2, 2]), strict=True))
NUMBERS = list(zip(draw([0.5, 2.0, 7.0, None]), draw([0, 10, 400, None]), strict=True))
COLUMNS = {
    "text string": [" ".join(words).title() + "." for words in WORDS],
    "tags string": [" | ".join(words) for words in WORDS],
    "words array<string>": WORDS,
    "whole array<int>": COUNTS.astype(int).tolist(),
    "bag map<string,double>": [
        {str(i): float(n) for i, n in enumerate(row) if n} for row in COUNTS - (COUNTS == 2) * 5
    ],
    # As Spark stores its ML vectors: dense ones are of type 1, and sparse ones of type 0.
    "ml struct<type: tinyint, size: int, indices: array<int>, `values`: array<double>>": [
        (1, None, None, row.tolist()) if i % 2 else (0, len(row), np.flatnonzero(row).tolist(), row[row != 0].tolist())
        for i, row in enumerate(COUNTS)
    ],
    "vector array<double>": VECTORS.tolist(),
    "east double": (6e6 + VECTORS[:, 0] / 100).tolist(),
    "north double": (6e6 + VECTORS[:, 1] / 100).tolist(),
    "series array<double>": [series.tolist() for series in SERIES],
    "letters string": LETTERS,
    "kind string": [row[0] for row in CATEGORIES],
    "code int": [row[1] for row in CATEGORIES],
    "size double": [row[0] for row in NUMBERS],
    "day date": [None if days is None else datetime.date(2020, 1, 1) + datetime.timedelta(days) for _, days in NUMBERS],
}
SIGNED = COUNTS - (COUNTS == 2) * 5
TFIDF = f.weighted(COUNTS, idf="log")
# The entries for these three letters, as published.
PAM250 = {"AA": 2, "WW": 17, "CC": 12, "AW": -6, "WA": -6, "AC": -2, "CA": -2, "WC": -8, "CW": -8}
BLOSUM62 = {"AA": 4, "WW": 11, "CC": 9, "AW": -3, "WA": -3, "AC": 0, "CA": 0, "WC": -2, "CW": -2}
LINKED = Oracle(IDS, np.eye(SIZE), EDGES).linked
STORED = np.where(random.random((SIZE, SIZE)) < 0.2, random.uniform(-1, 3, (SIZE, SIZE)), 0) * np.tri(SIZE, k=-1)
MODEL = {
    "format_version": 1,
    "intercept": -0.1,
    "features": [{"name": "code", "kind": "category", "weight": 0.4}, {"name": "east", "kind": "number", "weight": 30}],
}


def edge_lengths():
    lengths = np.full((SIZE + 1, SIZE + 1), math.inf)
    for (a, b), length in zip(EDGES, LENGTHS, strict=True):
        lengths[a, b] = lengths[b, a] = min(lengths[a, b], length)
    return lengths[:SIZE, :SIZE]


def shingled(words):
    kept = [word for word in words if word not in ("the", "of")]
    return list(itertools.pairwise(kept)) or kept


def shared_prefix(a, b):
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))) / 7


class LengthGap:
    distance = True

    def scores(self, left, right):
        return np.abs(np.subtract.outer(list(map(len, left)), list(map(len, right))))


@dataclass
class Case:
    measure: Any
    content: str
    scores: Any
    options: dict = field(default_factory=dict)
    distance: bool = False


CASES = [
    Case("jaccard", "words", pairwise(jaccard, WORDS)),
    Case("jaccard", "text", pairwise(jaccard, list(map(shingled, WORDS))), {"shingles": 2, "stop_words": "en"}),
    Case("jaccard", "ml", 1 - pairwise(jaccard, WORDS), {"as_distance": True}, distance=True),
    Case("tanimoto", "tags", pairwise(f.tanimoto, f.weighted(COUNTS, "sqrt")), {"separator": "|", "tf": "sqrt"}),
    Case("tanimoto", "vector", pairwise(f.tanimoto, VECTORS)),
    Case("cosine", "bag", cosines(SIGNED)),
    Case(
        "cosine", "whole", cosines(f.weighted(COUNTS, "log", "bm25")), {"lists": "vector", "tf": "log", "idf": "bm25"}
    ),
    Case("tfidf", "text", cosines(TFIDF)),
    Case("lsa", "text", cosines(f.topics(TFIDF, 3)), {"dimensions": 3}),
    Case("lsa", "words", pairwise(f.minkowski(1), f.topics(TFIDF, 99)), {"compare": "manhattan"}, distance=True),
    Case("euclidean", "east,north", pairwise(f.minkowski(2), VECTORS[:, :2] / 100), distance=True),
    Case("euclidean", "bag", pairwise(f.minkowski(2), SIGNED / SIGNED.std(axis=0)), {"standardize": True}, True),
    Case("manhattan", "words", pairwise(f.minkowski(1), 1.0 * (COUNTS > 0)), {"tf": "binary"}, distance=True),
    Case("chebyshev", "vector", 1 / (1 + pairwise(f.minkowski(math.inf), VECTORS)), {"as_similarity": True}),
    Case("minkowski", "vector", pairwise(f.minkowski(3), VECTORS), {"p": 3}, distance=True),
    Case("minkowski", "bag", 1 / (1 + pairwise(f.minkowski(3), SIGNED)), {"p": 3, "as_similarity": True}),
    Case("matching", "kind,code", f.matches(CATEGORIES, lambda p: 1)),
    Case("iof", "kind,code", f.matches(CATEGORIES, lambda p: p**-2, normalize=True), {"normalize": True}),
    Case("goodall", "kind,code", f.matches(CATEGORIES, lambda p: 1 - p * p), {"squared": True}),
    Case(
        "mixed",
        "kind,code,size,day",
        0.3 * f.matches(CATEGORIES, lambda p: 1 - p, normalize=True) + 0.7 * f.nearness(NUMBERS),
        {"categorical": "goodall", "categorical_columns": "code", "categorical_weight": 0.3},
    ),
    Case("dtw", "series", pairwise(f.dtw, SERIES), distance=True),
    Case(
        "dtw",
        "series",
        pairwise(lambda a, b: f.dtw(a, b, 1), [(series - series.mean()) / series.std() for series in SERIES]),
        {"window": 1, "normalize": True},
        distance=True,
    ),
    Case("edit", "letters", pairwise(f.levenshtein, LETTERS), distance=True),
    Case(
        "edit",
        "words",
        pairwise(lambda a, b: f.levenshtein(a, b) / max(len(a), len(b), 1), WORDS),
        {"normalize": True},
        distance=True,
    ),
    Case("lcs", "letters", pairwise(f.lcs, LETTERS)),
    Case("alignment", "letters", pairwise(f.alignment(PAM250, 10, 1), LETTERS)),
    Case(
        "alignment",
        "letters",
        pairwise(f.alignment(BLOSUM62, 3, 0.5), LETTERS),
        {"matrix": "blosum62", "gap_open": 3, "gap_extend": 0.5},
    ),
    Case("alignment", "letters", pairwise(f.alignment(PAM250, 700.25, 1), LETTERS), {"gap_open": 700.25}),
    Case("shortest_path", "", f.shortest_paths(edge_lengths()), {"length": "km"}, distance=True),
    Case("shared_neighbors", "", cosines(f.weighted(1.0 * (LINKED > 0), idf="log"))),
    Case("pagerank", "", f.pagerank(LINKED, 0.2), {"restart": 0.2}),
    Case(
        "learned",
        "code,east",
        pairwise(
            lambda a, b: np.clip(0.4 * (a[0] != b[0]) + 30 * abs(a[1] - b[1]) - 0.1, 0, 1),
            list(zip(COLUMNS["code int"], COLUMNS["east double"], strict=True)),
        ),
        {"model": MODEL, "categorical_columns": "code"},
        distance=True,
    ),
    Case("precomputed", "", STORED + STORED.T + np.eye(SIZE)),
    Case(f"{__name__}:shared_prefix", "letters", pairwise(shared_prefix, LETTERS)),
    Case(LengthGap(), "words", LengthGap().scores(WORDS, WORDS), distance=True),
]


@pytest.fixture(scope="module")
def inputs():
    vertices = frame(zip(IDS, *COLUMNS.values(), strict=True), ", ".join(["id long", *COLUMNS]))
    edges = [(*edge, length) for edge, length in zip(EDGES, LENGTHS, strict=True)]
    return vertices, frame(edges, "src long, dst long, km double")


def check_every_route(job, oracle, monkeypatch):
    for memory, name in itertools.product((0.002, 1024), ("combined", "content")):
        sized = replace(job, corpus=replace(job.corpus, settings=replace(job.settings, task_memory=memory)))
        selection = Selection(name, 0.5, job.distance, k=2)
        routes = routes_of(sized, selection)
        for route, cached in [*zip(routes, itertools.repeat(False)), (routes[-1], True)][
            : -1 if job.graph.scorer.linear else None
        ]:
            oracle.check(by_route(sized, selection, route, monkeypatch, cached=cached), name, top_k=2)


@pytest.fixture(params=CASES, ids=lambda case: f"{name_of(case.measure)}-{case.content}")
def case(request):
    return request.param


@pytest.fixture
def job(inputs, case):
    options = dict(case.options)
    if case.measure == "precomputed":
        scores = [(int(a), int(b), float(STORED[a, b])) for a, b in np.argwhere(STORED)]
        options["table"] = frame(scores, "src long, dst long, score double")
    return quick_job(inputs, content=case.content, measure=case.measure, options=options, all_pairs=True)


def test_measure(job, case, monkeypatch):
    (fitted,) = job.fields
    assert job.distance == case.distance
    oracle = Oracle(IDS, case.scores, EDGES, distance=case.distance)
    oracle.check(table(job))
    check_every_route(job, oracle, monkeypatch)
    with in_a_task(job.runner):
        content = job.graph.content[np.arange(SIZE)]
        np.testing.assert_allclose(fitted.scorer.matrix(content, content), case.scores, atol=1e-6)
        edges = job.corpus.edges if fitted.measure.reads_neighbors else None
        alone = fitted.encode(cells_of(job.corpus.vertices, fitted.source, np.array([7]), edges))
        np.testing.assert_allclose(
            fitted.scorer.matrix(fitted.scorer.pack(alone), content), case.scores[7:8], atol=1e-6
        )
    if isinstance(case.measure, str):
        saved = json.loads(json.dumps([asdict(fitted.measure), fitted.statistics.values]))
        assert [type(fitted.measure)(**saved[0]), saved[1]] == [fitted.measure, fitted.statistics.values]
        assert pickle.loads(pickle.dumps(fitted.measure)) == fitted.measure


def test_a_fitted_measure_scores_the_same_once_pickled(job):
    """Spark pickles a graph for each stage, by when it may have been used and have cached something."""
    unused = cloudpickle.dumps(job.graph)
    expected = content_scores(job)

    for graph in map(pickle.loads, (unused, cloudpickle.dumps(job.graph))):
        with in_a_task(job.runner):
            content = graph.content[np.arange(SIZE)]
            np.testing.assert_array_equal(graph.scorer.matrix(content, content), expected)


def test_every_measure_has_a_case():
    """`shared_users` is `tfidf` on a log, and is held to its definition with the other uses of one."""
    tested = {measures.kind_of(name) for name in ["shared_users", *(case.measure for case in CASES)]}

    assert tested == set(measures.MEASURES.values())
