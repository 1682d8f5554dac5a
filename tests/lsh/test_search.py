import logging
from dataclasses import replace

import numpy as np
import pytest

from hybridsim_spark import RunError
from scripts.bench.generate import generate
from tests.graphs import Graph
from tests.measures.formulas import counts
from tests.oracle import cosines

SIZE = 600


@pytest.fixture(scope="module")
def graph():
    """Communities, with some near-copies and some empty contents."""
    vertices, edges = generate(SIZE)
    words = vertices["words"].to_pylist()
    words[:200] = [words[200 + i // 2][i % 9 :] for i in range(200)]
    words[-20:] = [[]] * 20
    return Graph(vertices["id"].to_pylist(), words, list(zip(*edges.to_pydict().values(), strict=True)))


@pytest.mark.parametrize(
    ("measure", "table", "selection", "memory"),
    [
        ("jaccard", "combined", {"top_k": 5, "exclude_linked": True}, 0.4),
        ("jaccard", "contextual", {"threshold": 0.3}, 1024),
        ("jaccard", "content", {"threshold": 0.7}, 1024),
        ("cosine", "neighbor", {"top_k": 3}, 1024),
    ],
)
def test_scores_are_exact_and_recall_is_as_reported(spark, graph, measure, table, selection, memory):
    job = graph.job(spark, measure=measure, method="lsh", target_recall=0.9, task_memory=memory, **selection)

    result = job.table(table)

    oracle = graph.oracle(cosines(counts(graph.contents)) if measure == "cosine" else None)
    recall = oracle.recall(job.with_ids(result.numbered).toPandas(), table, **selection)
    assert recall >= 0.88
    assert result.notes["recall"] == pytest.approx(recall, abs=0.05)
    assert (job.blocks.layout.blocks > 1) == (memory < 1)


def test_a_missed_target_is_said_or_fails_the_run(spark, graph, caplog):
    poor = {"method": "lsh", "threshold": 0.7, "bands": 1, "rows": 30, "max_rounds": 1}
    graph = replace(graph, contents=[[word % 60 for word in words] for words in graph.contents])  # no token is rare

    with caplog.at_level(logging.WARNING):
        assert graph.job(spark, **poor).table("content").notes["recall"] < 0.9
    assert "The target of 0.95 was not reached" in caplog.text
    with pytest.raises(RunError, match=r"min_recall is 0\.9"):
        graph.job(spark, min_recall=0.9, **poor).table("content")


def test_weak_matches_on_rare_tokens_are_found_without_the_bands(spark):
    twins = [[-1 - v // 2, -1000 - v // 2, *range(30 * v, 30 * v + 30)] for v in range(400)]
    job = Graph(list(range(400)), twins, [(0, 399)]).job(spark, method="lsh", top_k=1, bands=1, task_memory=0.1)

    rows = job.with_ids(job.table("content").numbered).toPandas()

    assert job.blocks.layout.blocks > 1
    assert (rows.src // 2 == rows.dst // 2).sum() >= 400 - 2 * job.blocks.layout.blocks


def test_a_giant_bucket_and_a_hub_are_capped_and_counted(spark):
    size = 3000
    graph = Graph(list(range(size)), [[1, 2, 3]] * size, [(0, other) for other in range(1, size)])
    job = graph.job(spark, method="lsh", top_k=3)

    result = job.table("combined")

    rows = result.numbered.toPandas()
    assert len(rows) == 3 * size
    np.testing.assert_allclose(rows.combined, 1)
    assert result.notes["recall"] == 1
    assert min(result.notes["lsh"]["dropped"][cap] for cap in ("bucket_pairs_cut", "followers_of_hubs")) > 0
