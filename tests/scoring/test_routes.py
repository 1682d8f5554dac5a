"""Every exact route, in one block and in many with hubs, makes the table that the definitions give."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from hybridsim_spark.pipeline import Job
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search.block_pairs import block_pairs
from tests.graphs import Graph, frame, prepared, rows_of, table_of, token_graph, vector_graph
from tests.measures.formulas import counts, weighted
from tests.oracle import Oracle, cosines, unit
from tests.routes import by_route, routes_of

SIZE = 200
SOME = {"exclude_linked": True, "sources": list(range(0, SIZE, 3)), "targets": list(range(SIZE // 2))}


class Case(NamedTuple):
    job: Job
    oracle: Oracle
    threshold: float
    rules: dict = {}  # noqa: RUF012


def bags(graph):
    return counts([content or [] for content in graph.contents])


def sets():
    graph = token_graph(SIZE)
    return Case(graph.job(task_memory=0.03), graph.oracle(vectors=unit(1.0 * (bags(graph) > 0))), 0.3)


def sets_in_one_block():
    graph = token_graph(SIZE, seed=1)
    return Case(graph.job(), graph.oracle(), 0.3)


def some_weighted_sets():
    graph = token_graph(SIZE, seed=2)
    graph = replace(graph, ids=[(id + SIZE) // 7 for id in graph.ids])
    random = np.random.default_rng(0)
    graph.edges = [((a + SIZE) // 7, (b + SIZE) // 7 + (b % 7 != 3), float(random.integers(4))) for a, b in graph.edges]
    job = graph.job(task_memory=0.03, edge_weight="weight", direction="out", **SOME)
    return Case(job, graph.oracle(direction="out"), 0.25, SOME)


def grouped_text():
    """One large group, small ones and nulls; and only the edges of one kind."""
    graph, random = token_graph(SIZE, seed=3), np.random.default_rng(0)
    section = [[*"aaaaaabcdefg", None][i] for i in random.integers(13, size=SIZE)]
    maker = [[1.5, 2.0, 3.0, None][i] for i in random.integers(4, size=SIZE)]
    rows = zip(graph.ids, graph.contents, section, maker, strict=True)
    vertices = frame(rows, "id long, x array<int>, section string, maker double")
    edges = frame([(*edge, i % 4) for i, edge in enumerate(graph.edges)], "src long, dst long, `a kind` int")
    settings = {"same": "section", "different": "maker", "edge_where": "`a kind` > 0", "task_memory": 0.05}
    job = prepared(vertices, edges, content="x", measure="tfidf", **settings)
    vectors, kept = unit(weighted(bags(graph), idf="log")), [edge for i, edge in enumerate(graph.edges) if i % 4]
    oracle = Oracle(graph.ids, vectors @ vectors.T, kept, vectors=vectors)
    return Case(job, oracle, 0.3, {"same": [section], "different": [maker]})


def vectors():
    graph = vector_graph(SIZE)
    rows = np.array(graph.contents)
    return Case(graph.job(task_memory=0.04), graph.oracle(cosines(rows), vectors=unit(rows)), 0.5)


def wide_vectors():
    """Wide enough for the filter in 8 bits."""
    graph = vector_graph(SIZE, seed=2, width=33)
    rows = np.array(graph.contents)
    return Case(graph.job(task_memory=0.2, **SOME), graph.oracle(cosines(rows), vectors=unit(rows)), 0.2, SOME)


def distances():
    graph = vector_graph(SIZE, seed=1)
    job = graph.job(measure="euclidean", task_memory=0.06, **SOME)
    return Case(job, graph.oracle(cdist(graph.contents, graph.contents), distance=True), 2.2, SOME)


def wide_distances():
    graph = vector_graph(SIZE, seed=1, width=16)
    job = graph.job(measure="euclidean", task_memory=0.1, **SOME)
    return Case(job, graph.oracle(cdist(graph.contents, graph.contents), distance=True), 4.6, SOME)


@pytest.fixture(scope="module")
def case(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hybridsim_spark.scoring.roles.packed_groups", lambda _: 40)
        found = request.param()
        assert (len(found.job.rules.groups) > 2) == ("same" in found.rules)
    return found


SELECTIONS = {
    "top": ("combined", 0.5, 3, False),
    "threshold": ("combined", 0.3, None, True),
    "both": ("contextual", 0.5, 2, True),
    "neighbor": ("neighbor", 0.5, 3, False),
    "content": ("content", 0.5, 4, False),
    "profile": ("profile", 0.4, 3, False),
    "all": ("combined", 0.8, None, False),
}
CASES = [sets, sets_in_one_block, some_weighted_sets, grouped_text, vectors, wide_vectors, distances, wide_distances]


@pytest.mark.parametrize(
    ("case", "name"),
    [
        (case, name)
        for case in CASES
        for name in SELECTIONS
        if name != "profile" or case in (sets, grouped_text, wide_vectors)
    ],
    indirect=["case"],
    scope="module",
)
def test_every_route(case, name, monkeypatch):
    table, weight, k, limited = SELECTIONS[name]
    selection = Selection(table, weight, case.job.distance, k, case.threshold if limited else None)
    oracle, scorer = replace(case.oracle, content_weight=weight), case.job.graph.scorer
    plans = [(route, False) for route in routes_of(case.job, selection)]
    plans += [("sweep*", True)] * (name == "top" and scorer.reproducible and not scorer.linear)

    for route, cached in plans:
        rows = by_route(case.job, selection, route, monkeypatch, cached=cached)

        assert len(rows) > 20
        oracle.check(rows, table, top_k=k, threshold=selection.threshold, **case.rules)


def test_a_halo_that_no_task_could_hold_is_taken_in_pieces():
    job = sets().job

    def sizes(graph):
        return [
            [len(piece.content) for piece in batch.pieces] for batch in graph.batches(np.arange(SIZE, dtype=np.int32))
        ]

    batches = job.runner.call("halos", sizes, job.graph)

    assert max(map(len, batches)) > 1
    assert max(map(max, batches)) < 0.6 * SIZE


@pytest.mark.parametrize("route", ["product*", "sweep*"])
def test_rare_groups_that_share_a_task_are_compared_in_runs(route, monkeypatch):
    for name in ("scoring.roles.RUN", "search.block_pairs.RUN"):
        monkeypatch.setattr(f"hybridsim_spark.{name}", 12)
    monkeypatch.setattr("hybridsim_spark.scoring.roles.packed_groups", lambda _: SIZE)
    graph, groups = vector_graph(SIZE), (np.arange(SIZE) % 40).tolist()
    vertices = frame(zip(graph.ids, graph.contents, groups, strict=True), "id long, x array<double>, section int")
    job = prepared(vertices, frame(graph.edges, "src long, dst long"), content="x", same="section", top_k=2)

    rows = by_route(job, job.selection("combined"), route, monkeypatch)

    assert job.rules.pairs < 12 * SIZE
    graph.oracle(cosines(np.array(graph.contents))).check(rows, "combined", top_k=2, same=[groups])


def test_the_means_of_a_hub_with_a_long_text_are_taken_a_few_at_a_time():
    contents = [list(range(500)), *([leaf] for leaf in range(1, 400))]
    graph = Graph(list(range(400)), contents, [(0, leaf) for leaf in range(1, 400)])
    job = graph.job(measure="tfidf", options={"lists": "tokens"}, task_memory=1)

    def weights(graph):
        return [means.nnz for ((_, means),) in graph.vectors(np.arange(400, dtype=np.int32))]

    assert 12 * max(job.runner.call("means", weights, job.graph)) < job.graph.task_bytes / 4
    assert job.exact_for("combined").graph.fill > 450


def test_equal_contents_and_a_star_settle_in_the_sweep():
    size = 3000
    job = Graph(list(range(size)), [[1, 2]] * size, [(0, leaf) for leaf in range(size)]).job(top_k=3)

    assert job.table("combined").notes == {"rows": 3 * size, "recall": None, "routes": ["sweep"]}


def test_ties_beyond_a_float32_shortlist_go_by_dst(monkeypatch):
    job = Graph(list(range(100)), [[0.1, 0.7, 0.3]] * 100, [(98, 99)], "array<double>").job(top_k=2)

    rows = by_route(job, job.selection("combined"), "product*", monkeypatch)

    assert set(rows[rows.src > 1].dst) == {0, 1}


@pytest.mark.parametrize("graph", [token_graph(400), vector_graph(400)], ids=["sets", "vectors"])
def test_the_tasks_follow_the_cores_and_the_rows_do_not(graph, monkeypatch):
    plan, counts, tables = block_pairs, [], []
    monkeypatch.setattr("hybridsim_spark.runtime.blocks.LEAST_TASK_SECONDS", 1e-9)
    monkeypatch.setattr(
        "hybridsim_spark.search.exact.block_pairs", lambda *given: counts.append(len(found := plan(*given))) or found
    )

    for cores in (1, 12):
        job = graph.job(cores=cores)
        counts.clear()
        tables.append(rows_of(table_of(job, job.table("combined"))))
        assert cores <= counts[0] <= 2 * cores

    pd.testing.assert_frame_equal(*tables, check_exact=True)
