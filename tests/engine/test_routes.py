"""Every exact route, over several blocks and with hubs, makes the table that the definitions give."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from hybridsim_spark.engine import sweep
from hybridsim_spark.engine.exact import Exact
from hybridsim_spark.engine.rows import to_rows
from hybridsim_spark.engine.selection import Selection
from tests.graphs import Graph, token_graph, vector_graph
from tests.oracle import cosines

SIZE = 200
SOME = {"exclude_linked": True, "sources": list(range(0, SIZE, 3)), "targets": list(range(SIZE // 2))}


def tokens(spark):
    graph = token_graph(SIZE)
    return graph.job(spark, task_memory=0.03), graph.oracle(), {}, 0.3


def tokens_in_one_block(spark):
    graph = token_graph(SIZE, seed=1)
    return graph.job(spark), graph.oracle(), {}, 0.3


def some_tokens(spark):
    graph = token_graph(SIZE, seed=2)
    graph = replace(graph, ids=[(id + SIZE) // 7 for id in graph.ids])
    random = np.random.default_rng(0)
    graph.edges = [((a + SIZE) // 7, (b + SIZE) // 7 + (b % 7 != 3), float(random.integers(4))) for a, b in graph.edges]
    job = graph.job(spark, task_memory=0.03, edge_weight="weight", direction="out", **SOME)
    return job, graph.oracle(direction="out"), SOME, 0.25


def vectors(spark):
    graph = vector_graph(SIZE)
    return graph.job(spark, task_memory=0.04), graph.oracle(cosines(np.array(graph.contents))), {}, 0.5


def distances(spark):
    graph = vector_graph(SIZE, seed=1)
    job = graph.job(spark, measure="euclidean", task_memory=0.06, **SOME)
    return job, graph.oracle(cdist(graph.contents, graph.contents), distance=True), SOME, 2.2


@pytest.fixture(scope="module")
def case(request, spark):
    return request.param(spark)


SELECTIONS = {
    "top": ("combined", 0.5, 3, False),
    "threshold": ("combined", 0.3, None, True),
    "both": ("contextual", 0.5, 2, True),
    "neighbor": ("neighbor", 0.5, 3, False),
    "content": ("content", 0.5, 4, False),
    "all": ("combined", 0.8, None, False),
}
PLANS = {
    tokens: "sweep:top,threshold,both,neighbor,content direct:top,threshold,neighbor,all tiles:top,threshold,all",
    tokens_in_one_block: "sweep:top,threshold,content direct:top",
    some_tokens: "sweep:top,threshold,neighbor direct:both,all tiles:top",
    vectors: "sweep:top,threshold,both,neighbor,content direct:top,all",
    distances: "sweep:top,threshold,content direct:both tiles:neighbor",
}


@pytest.mark.parametrize(
    ("case", "route", "name"),
    [
        (case, plan.split(":")[0], name)
        for case, plans in PLANS.items()
        for plan in plans.split()
        for name in plan.split(":")[1].split(",")
    ],
    indirect=["case"],
    scope="module",
)
def test_route(case, route, name, monkeypatch):
    job, oracle, narrowing, threshold = case
    table, weight, k, limited = SELECTIONS[name]
    selection = Selection(table, weight, job.distance, k, threshold if limited else None)
    monkeypatch.setattr(Exact, "route", lambda *_: route)

    rows = job.with_ids(to_rows(job.blocks, selection, job.exact.pairs(selection))).toPandas()

    assert len(rows) > 20
    replace(oracle, content_weight=weight).check(rows, table, top_k=k, threshold=selection.threshold, **narrowing)
    assert (job.blocks.layout.blocks > 2) == (job.settings.task_memory < 1)


def test_equal_contents_and_a_star_settle_in_the_sweep(spark, monkeypatch):
    size = 1000
    job = Graph(list(range(size)), [[1, 2]] * size, [(0, leaf) for leaf in range(size)]).job(spark, top_k=3)
    monkeypatch.setattr(sweep, "direct", lambda *_: pytest.fail("ties sent vertices the direct route"))

    scored = job.blocks.post.collect(sweep.sweep(job.blocks, job.selection("combined")))

    assert sum(len(part.keys) for part in scored) == 3 * size


def test_a_halo_that_no_task_could_hold_is_taken_in_pieces(spark):
    job = tokens(spark)[0]
    patches = job.blocks.post.collect(job.blocks.patches)

    assert len(job.blocks.layout.hubs) > 0
    assert max(len(patch.content) for patch in patches) < SIZE / 2
