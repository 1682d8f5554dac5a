"""The approximate method, forced onto small graphs in many blocks and buckets."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from hybridsim_spark import RunError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.pipeline import Inputs, prepare
from hybridsim_spark.recommending.views import ContentLists
from hybridsim_spark.scoring.stages import exchanges
from hybridsim_spark.search.approximate import Search
from hybridsim_spark.search.buckets import BucketJoin
from scripts.bench.generate import generate
from tests.graphs import Graph, dataset, frame, prepared, rows_of, table_of
from tests.measures.formulas import counts, weighted
from tests.oracle import Oracle, cosines, unit

SIZE = 1500


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr("hybridsim_spark.search.approximate.prefers_exact", lambda *_: False)
    monkeypatch.setattr("hybridsim_spark.search.cells.CELL", 30)
    monkeypatch.setattr("hybridsim_spark.search.approximate.EXACT_GROUP", 100)
    monkeypatch.setattr("hybridsim_spark.runtime.blocks.LEAST_TASK_SECONDS", 1e-6)


@pytest.fixture(scope="module")
def graph():
    """Communities, with some near-copies and some empty contents. Return its inputs and a maker of oracles."""
    (vertices, edges), random = generate(SIZE), np.random.default_rng(0)
    ids, words, arcs = (
        vertices["id"].to_pylist(),
        vertices["words"].to_pylist(),
        list(zip(*edges.to_pydict().values(), strict=True)),
    )
    words[:400] = [words[400 + i // 2][i % 9 :] for i in range(400)]
    words[-20:] = [[]] * 20
    points = random.standard_normal((8, 12))[vertices["label"].to_numpy()] + random.standard_normal((SIZE, 12))
    shelf = np.where(random.random(SIZE) < 0.8, 0, random.integers(1, 30, SIZE)).tolist()
    rows = zip(ids, words, points.tolist(), shelf, strict=True)
    inputs = (
        frame(rows, "id long, x array<int>, v array<double>, shelf int"),
        frame(arcs, "src long, dst long"),
    )

    bags = counts(words)
    shared, dots, tfidf = (
        (sparse.csr_array(bags) @ sparse.csr_array(bags).T).toarray(),
        points @ points.T,
        unit(weighted(bags, idf="log")),
    )
    sets = shared / np.maximum(np.add.outer(*[shared.diagonal()] * 2) - shared, 1)
    oracles = {
        "x=1:jaccard": Oracle(ids, sets, arcs, vectors=unit(bags)),
        "x=1:tfidf": Oracle(ids, cosines(tfidf), arcs, vectors=tfidf),
        "v=1:cosine": Oracle(ids, cosines(points), arcs, vectors=unit(points)),
        "v=1:tanimoto": Oracle(ids, dots / (np.add.outer(*[dots.diagonal()] * 2) - dots), arcs),
        "v": Oracle(ids, cdist(points, points), arcs, distance=True),
        "x=3:jaccard,v=1:cosine": Oracle(ids, 0.75 * sets + 0.25 * cosines(points), arcs),
    }
    return inputs, oracles, shelf


@pytest.mark.parametrize(
    ("content", "table", "selection", "buckets"),
    [
        ("x=1:jaccard", "combined", {"top_k": 5, "exclude_linked": True}, "heavy tokens"),
        ("x=1:jaccard", "contextual", {"threshold": 0.3}, "MinHash bands and heavy tokens"),
        ("x=1:jaccard", "content", {"threshold": 0.7}, "MinHash bands"),
        ("x=1:tfidf", "neighbor", {"top_k": 3}, "heavy tokens"),
        ("x=1:tfidf", "profile", {"top_k": 5, "same": "shelf"}, "heavy tokens"),
        ("v=1:cosine", "combined", {"top_k": 10}, "k-means cells"),
        ("v=1:cosine", "combined", {"threshold": 0.7}, "k-means cells"),
        ("v=1:tanimoto", "content", {"top_k": 4}, "k-means cells"),
        ("v", "combined", {"top_k": 5}, "k-means cells"),
        ("x=3:jaccard,v=1:cosine", "combined", {"top_k": 5}, "heavy tokens and k-means cells"),
    ],
)
def test_scores_are_exact_and_recall_is_as_reported(graph, content, table, selection, buckets):
    inputs, oracles, shelf = graph
    measure = {"measure": "euclidean"} if content == "v" else {}
    job = prepared(*inputs, content=content, method="lsh", task_memory=1, **measure, **selection)

    result = job.table(table)

    recall = oracles[content].recall(
        table_of(job, result), table, **selection | {"same": [shelf] * ("same" in selection)}
    )
    assert recall >= 0.95
    assert result.notes["recall"] == pytest.approx(recall, abs=0.02)
    assert result.notes["lsh"]["passes"][0]["name"] == buckets
    assert exchanges(len(result.lists.blocks))


@pytest.mark.parametrize(("spread", "fewest", "most"), [(0.05, 2, 2), (3, 3, 6)])
def test_wide_vectors_join_as_few_cells_as_they_need(spread, fewest, most):
    random, size = np.random.default_rng(0), 1200
    latent = random.standard_normal((40, 12)).repeat(30, axis=0) + spread * random.standard_normal((size, 12))
    points = latent @ random.standard_normal((12, 128))
    graph = Graph(list(range(size)), points.tolist(), [(0, 1)], "array<double>")
    job = graph.job(method="lsh", top_k=5)

    result = job.table("combined")

    assert fewest <= result.notes["lsh"]["bands"] <= most
    assert graph.oracle(cosines(points)).recall(table_of(job, result), top_k=5) >= 0.95


def test_large_cells_are_cut_into_cells(graph, monkeypatch):
    for name, value in {"CELL": 200, "LEAF": 80, "LARGEST_LEAF": 150}.items():
        monkeypatch.setattr(f"hybridsim_spark.search.cells.{name}", value)
    job = prepared(*graph[0], content="v", method="lsh", target_recall=0.5, bands=6)

    result = job.table("combined")

    assert len(result.notes["lsh"]["passes"]) == 1
    assert graph[1]["v=1:cosine"].recall(table_of(job, result), top_k=10) > 0.9


@pytest.mark.parametrize("content", ["x", pytest.param("v", marks=pytest.mark.slow)])
def test_the_seed_gives_the_same_rows_on_spark_and_on_more_cores(spark, graph, content):
    from hybridsim_spark.runtime.spark.runner import SparkRunner

    settings = {"content": content, "method": "lsh", "bands": 1, "target_recall": 0.9, "task_memory": 2}
    wider = prepared(*graph[0], cores=7, **settings)

    with SparkRunner(spark) as runner:
        inputs = Inputs(*(runner.open(dataset(table)) for table in graph[0]))
        job = prepare(inputs, Settings.of(settings), runner)
        result = job.table("combined")
        rows = rows_of(runner.collect(job.dataset(result)))

    assert "neighbour expansion" in [step["name"] for step in result.notes["lsh"]["passes"]]
    pd.testing.assert_frame_equal(rows, rows_of(table_of(wider, wider.table("combined"))), check_exact=True)


def test_a_larger_audit_spares_a_round(graph, monkeypatch):
    for module in ("audit", "approximate"):
        monkeypatch.setattr(f"hybridsim_spark.search.{module}.audit_shares", lambda *_: (0.1, 1.0))
    monkeypatch.setattr(Search, "_with_central_targets", lambda _, *state: state)
    monkeypatch.setattr(Search, "_expanded", lambda _, *state: state)
    job = prepared(*graph[0], content="x", method="lsh", bands=2, target_recall=0.1)
    target = job.table("combined").notes["lsh"]["passes"][0]["recall"] - 1e-4
    wary = replace(job, corpus=replace(job.corpus, settings=replace(job.settings, target_recall=target)))

    notes = wary.table("combined").notes

    assert [step["name"] for step in notes["lsh"]["passes"]][:2] == ["heavy tokens", "larger audit"]


def test_the_reported_recall_covers_the_truth_and_had_no_say(graph, monkeypatch):
    """Each seed tunes on 4% of the vertices, and reports from another 4%."""
    for module in ("audit", "approximate"):
        monkeypatch.setattr(f"hybridsim_spark.search.{module}.audit_shares", lambda *_: (0.04, 0.04))
    monkeypatch.setattr("hybridsim_spark.runtime.blocks.LEAST_TASK_SECONDS", 1)
    job, oracle = prepared(*graph[0], content="x", method="lsh", bands=1, target_recall=0.6), graph[1]["x=1:jaccard"]
    covered, tuned = [], []

    for seed in range(40):
        seeded = job.varied(seed=seed)
        result = seeded.table("combined")
        low, high = result.notes["recall_interval"]
        covered.append(low <= oracle.recall(table_of(seeded, result), top_k=10) <= high)
        tuned.append(result.notes["recall"] == result.notes["lsh"]["passes"][-1]["recall"])

    assert sum(covered) >= 35  # a 95% interval fails this once in 70 times
    assert sum(tuned) < 5


@pytest.fixture
def stalling(graph, monkeypatch):
    """Bands so long that they find only copies, and no other way to find a pair."""
    monkeypatch.setattr("hybridsim_spark.search.approximate.banding", lambda *_: (1, 60))
    monkeypatch.setattr("hybridsim_spark.search.tokens.banding", lambda *_: (1, 60))
    monkeypatch.setattr(Search, "_expanded", lambda _, *state: state)
    monkeypatch.setattr("hybridsim_spark.search.approximate.RISING", 1)
    return prepared(*graph[0], content="x", method="lsh", threshold=0.7)


def test_a_stalled_search_is_finished_exactly(graph, stalling):
    result = stalling.table("content")

    assert [step["name"] for step in result.notes["lsh"]["passes"]][-2:] == ["MinHash bands", "exact"]
    assert graph[1]["x=1:jaccard"].recall(table_of(stalling, result), "content", threshold=0.7) == 1


def test_a_stalled_search_fails_if_it_is_too_large_to_finish(stalling, monkeypatch):
    for name in ("AFFORDABLE_SECONDS", "AFFORDABLE_SEARCHES"):
        monkeypatch.setattr(f"hybridsim_spark.search.approximate.{name}", 0)

    with pytest.raises(RunError, match="gets no further than"):
        stalling.table("content")
    assert stalling.varied(min_recall=0.01).table("content").notes["recall"] < 0.95


def test_a_missed_target_is_said_or_fails_the_run(graph, caplog):
    job = prepared(*graph[0], content="x", method="lsh", threshold=0.7, bands=1, rows=30, max_rounds=1)
    strict = replace(job, corpus=replace(job.corpus, settings=replace(job.settings, min_recall=0.9)))

    with caplog.at_level(logging.WARNING):
        assert job.table("content").notes["recall"] < 0.9
    assert "The target of 0.95 was not reached" in caplog.text
    with pytest.raises(RunError, match=r"min_recall is 0\.9"):
        strict.table("content")


@pytest.mark.parametrize(("content", "kind"), [([1, 2, 3], "array<int>"), ([0.6, 0.8], "array<double>")])
def test_equal_contents_and_a_hub_fill_every_list(content, kind):
    size = 3000
    graph = Graph(list(range(size)), [content] * size, [(0, other) for other in range(1, size)], kind)
    job = graph.job(method="lsh", top_k=3)

    result = job.table("combined")

    assert (result.notes["rows"], result.notes["recall"], result.notes["lsh"]["rounds"]) == (3 * size, 1, 1)
    np.testing.assert_allclose(table_of(job, result).combined, 1)


def test_central_targets_find_the_matches_on_common_tokens():
    """A few vertices that hold most of the common tokens are everyone's best, but lie in few of the buckets' pieces."""
    random, size = np.random.default_rng(0), 2000
    own = 100 + np.arange(8 * size).reshape(size, 8)
    contents = [[*random.choice(30, 8, replace=False).tolist(), *tokens] for tokens in own.tolist()]
    contents[:20] = [random.choice(30, 20, replace=False).tolist() for _ in range(20)]
    graph = Graph(list(range(size)), contents, [(0, 1)])
    job, bags = graph.job(method="lsh", top_k=3, task_memory=1), sparse.csr_array(counts(contents))
    shared = (bags @ bags.T).toarray()

    result = job.table("combined")

    first, second, *_ = result.notes["lsh"]["passes"]
    assert second["name"] == "central targets"
    assert first["recall"] < 0.8 < 0.95 < second["recall"]
    oracle = graph.oracle(shared / (np.add.outer(*[shared.diagonal()] * 2) - shared))
    assert oracle.recall(table_of(job, result), top_k=3) >= 0.95


def test_champions_join_every_piece_of_a_bucket():
    """All share one token and no other, so the three shortest are everyone's best."""
    size = 2000
    contents = [[0, *range(10 * i, 10 * i + (1 if 0 < i < 4 else 6))] for i in range(1, size + 1)]
    job = Graph(list(range(size)), contents, [(8, 9)]).job(method="lsh", top_k=2)

    notes = job.table("content").notes

    assert notes["lsh"]["passes"] == [{"name": "heavy tokens", "recall": 1}]


@pytest.mark.parametrize(
    ("content", "kind", "settings"),
    [
        (lambda i: [0, 1 + i // 2], "array<int>", {}),
        (lambda i: [1, 2, 3], "array<int>", {"top_k": 2, "threshold": 0.9}),
        (lambda i: [0.6, 0.8], "array<double>", {}),
    ],
    ids=["one token in all", "equal sets", "equal vectors"],
)
def test_a_giant_bucket_is_shared_among_the_tasks(monkeypatch, content, kind, settings):
    size, loads, propose = 4000, [], BucketJoin.propose
    monkeypatch.setattr("hybridsim_spark.search.buckets.GIANT_BUCKET", 100)
    monkeypatch.setattr("hybridsim_spark.search.approximate.GIANT_BUCKET", 100)
    monkeypatch.setattr("hybridsim_spark.search.approximate.largest_cell", lambda *_: 64)
    monkeypatch.setattr("hybridsim_spark.search.approximate.bucket_tasks", lambda *_: 200)

    def counted(join, shard, batches):
        batches = list(batches)
        loads.append(sum(map(len, batches)))
        return propose(join, shard, batches)

    monkeypatch.setattr(BucketJoin, "propose", counted)
    graph = Graph(list(range(size)), list(map(content, range(size))), [(0, 1)], kind)
    job = graph.job(method="lsh", **{"top_k": 2} | settings)

    assert job.table("content").notes["recall"] == 1
    assert max(loads) < max(size / 4, sum(loads) / 40)


def test_the_exact_method_runs_where_it_is_quicker(graph, monkeypatch):
    monkeypatch.undo()

    notes = prepared(*graph[0], content="x", method="lsh").table("combined").notes

    assert (notes["recall"], notes["lsh"]["rounds"], notes["routes"][0]) == (1, 0, "sweep")


@pytest.mark.parametrize(("given", "searched"), [({}, True), ({"method": "exact"}, False)])
def test_recommend_searches_for_its_candidates_unless_a_method_is_given(graph, monkeypatch, given, searched):
    monkeypatch.setattr("hybridsim_spark.pipeline.LONG_SECONDS", 0)
    job = prepared(*graph[0], content="x", **given)

    assert ("lsh" in ContentLists(job, job.graph.edges).alike.notes) == searched
