import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

from hybridsim_spark import InputError, RunError, cluster, cluster_table, to_matrix
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.mining.affinity import Affinity
from hybridsim_spark.mining.clustering import check
from hybridsim_spark.mining.communities import leiden_groups
from hybridsim_spark.mining.kmeans import k_means
from hybridsim_spark.mining.points import point_blocks
from hybridsim_spark.mining.smoothing import smoothed, smoothed_clusters
from hybridsim_spark.mining.spectral import power_groups, spectral_groups
from hybridsim_spark.mining.topics import topics_of
from hybridsim_spark.runtime.schemas import notes_of
from hybridsim_spark.runtime.storage import Part, StoredTable
from tests.graphs import Graph, embedded, frame, planted_graph, rows_of, token_graph, worked_example
from tests.mining.graphs import GROUPS, noisy_graph
from tests.oracle import unit


def smooth(job, clusters=3, hops=None, seed=0):
    groups, hops = smoothed_clusters(job.graph, clusters, hops, seed, job.runner)
    return job.runner.call("", groups.column, "group"), hops


def affinity_of(job):
    result = job.table("combined")
    return Affinity.of_lists(result.lists, result.layout.selection, job.runner, job.settings.task_bytes)


def test_smoothing_finds_groups_that_content_alone_misses():
    job = noisy_graph(1, 0).job(task_memory=0.5)  # several blocks, and a sample

    groups, hops = smooth(job)

    assert adjusted_rand_score(GROUPS, groups) > 0.95 > 0.5 > adjusted_rand_score(GROUPS, smooth(job, hops=0)[0])
    assert hops > 0
    np.testing.assert_array_equal(groups, smooth(noisy_graph(1, 0).job(task_memory=0.5, cores=7))[0])


@pytest.mark.parametrize("step", [1, None])
def test_links_that_join_unlike_or_any_vertices_are_not_followed(step):
    groups, hops = smooth(noisy_graph(8, step).job())

    assert (hops, adjusted_rand_score(GROUPS, groups)) == (0, 1)


def test_hops_follow_the_formula_through_a_hub_in_pieces():
    graph = token_graph(120)
    job = graph.job(task_memory=0.01)
    blocks = point_blocks(120, 8, 0, job.settings.task_bytes)
    topics = topics_of(job.graph, 8, 0, blocks, job.runner)

    found = smoothed(job.graph, topics, [1, 3], blocks, job.runner)

    term, one, three = (job.runner.call("", found[hops].__getitem__, np.arange(120)) for hops in (0, 1, 3))
    order = np.argsort(graph.ids)
    links = graph.oracle().linked[np.ix_(order, order)] + np.eye(120)
    terms = [term := unit(links / np.sqrt(np.outer(links.sum(0), links.sum(0))) @ term) for _ in range(3)]
    assert len(blocks) > 1
    np.testing.assert_allclose(one, terms[0], atol=1e-5)
    np.testing.assert_allclose(three, unit(sum(terms)), atol=1e-5)


@pytest.mark.parametrize(
    ("contents", "clusters", "expected"),
    [([[1], [2], [3], [4]], 4, 4), ([[1], [2], [3], [4]], 1, 1), ([[1]] * 4, 3, 1), ([[1], [1], None, [2]], 4, 3)],
)
def test_without_edges_there_are_as_many_clusters_as_can_be(contents, clusters, expected):
    groups, hops = smooth(Graph([0, 1, 2, 3], contents, []).job(), clusters)

    assert (len(set(groups)), hops) == (expected, 0)


def test_k_means_on_several_threads_is_quiet_and_leaves_the_warning_filters_alone(recwarn):
    filters, rows = list(warnings.filters), np.repeat(np.eye(2), 20, axis=0)

    found = embedded(Settings(), cores=8).map("", lambda seed: len(set(k_means(rows, 3, seed))), range(32))

    assert found == [2] * 32
    assert (list(recwarn), warnings.filters) == ([], filters)


def test_each_algorithm_of_a_table_finds_the_planted_groups():
    job = planted_graph(90).job(top_k=40, task_memory=0.01)
    affinity, call = affinity_of(job), job.runner.call

    found = [
        call("", spectral_groups, affinity, 3, 0),
        call("", power_groups(affinity, 3, 0, job.runner, 10_000).column, "group"),
        call("", leiden_groups, affinity, 1.0, 0),
    ]

    assert len(affinity.blocks) > 1
    assert [adjusted_rand_score(GROUPS[:90], groups) for groups in found] == [1, 1, 1]
    assert len(set(call("", leiden_groups, affinity, 10.0, 0))) > 3


def test_vertices_in_no_pair_are_communities_of_their_own():
    job = Graph([0, 1, 2], [[1], [2], [3]], []).job()

    assert list(job.runner.call("", leiden_groups, affinity_of(job), 1.0, 0)) == [0, 1, 2]


@pytest.mark.parametrize("distance", [False, True])
def test_clusters_and_to_matrix_share_one_affinity(distance):
    rows = [(0, 1, 0.2), (1, 0, 0.6), (1, 2, 0.8), (2, 2, 0.5)]
    runner, (batch,) = embedded(Settings()), frame(rows, "src int, dst int, score double").to_batches()
    table = StoredTable.of([runner.call("", Part.write, batch)])

    affinity = Affinity.of_rows(table, 3, distance, runner, 2**20)

    near, far = np.exp(-np.array([0.4, 0.8]) / 0.6) if distance else (0.4, 0.8)
    expected = np.array([[0, near, 0], [near, 0, far], [0, far, 0]])
    np.testing.assert_allclose(runner.call("", affinity.rows, range(3)).toarray(), expected)
    matrix = to_matrix(pd.DataFrame(rows, columns=["src", "dst", "combined"]), sparse=False, distance=distance).matrix
    np.testing.assert_allclose(matrix, expected + np.eye(3))


def test_clusters_come_with_sizes_members_and_terms():
    planted, words = planted_graph(), ["ant", "bee", "cat"]
    texts = [f"The {words[id % 3]} " + " ".join(f"w{token}" for token in planted.contents[id][1:]) for id in range(60)]
    graph = replace(planted, contents=texts, kind="string")

    rows, summaries = cluster(*graph.frames(), content="x", clusters=3, hops=1, summaries=True)

    assert list(rows_of(rows).cluster) == list(GROUPS[:60])
    assert notes_of(rows.toArrow().field("cluster")) == {"algorithm": "smoothed", "hops": 1}
    for group, size, members, titles, terms in rows_of(summaries).itertuples(index=False):
        assert (size, [id % 3 for id in members], list(titles)) == (20, [group] * 5, [texts[id] for id in members])
        assert terms[0] == words[group]
        assert all(int(term[1:]) // 10 == group for term in terms[1:])


@pytest.mark.parametrize(
    ("settings", "algorithm"),
    [
        ({}, "leiden"),
        ({"clusters": 3, "content_weight": 0.5}, "spectral"),
        ({"clusters": 3}, "smoothed"),
    ],
)
def test_the_automatic_algorithm(settings, algorithm):
    rows = cluster(*planted_graph().frames(), content="x", **settings)

    assert notes_of(rows.toArrow().field("cluster"))["algorithm"] == algorithm
    assert list(rows_of(rows).cluster) == list(GROUPS[:60])


def test_a_computed_table_gives_a_row_for_every_vertex():
    pairs = [(a, b, 1.0 if a % 3 == b % 3 else 0.05) for a in range(45) for b in range(a)]
    table = frame(pairs, "src long, dst long, combined double")

    rows = rows_of(cluster_table(table, pa.table({"id": range(46)}), clusters=3))

    assert list(rows.id) == list(range(46))
    assert list(rows.cluster[:45]) == list(GROUPS[:45])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "spectral"}, "either --clusters K"),
        ({"algorithm": "leiden", "clusters": 2}, "either --clusters K"),
        ({"algorithm": "components"}, "--threshold"),
        ({"clusters": 2, "resolution": 1.0}, "setting of the algorithm leiden"),
        ({"clusters": 2, "algorithm": "spectral", "hops": 0}, "setting of the algorithm smoothed"),
    ],
)
def test_settings_that_make_no_clusters(settings, message):
    with pytest.raises(InputError, match=message):
        check(Settings.of(settings))


def test_more_clusters_than_vertices_are_refused():
    with pytest.raises(InputError, match="only 4 vertices"):
        cluster(*worked_example().frames(), content="x", clusters=5)


def test_an_algorithm_of_graphframes_needs_spark():
    with pytest.raises(InputError, match=r"label-propagation.*engine"):
        cluster(*worked_example().frames(), content="x", algorithm="label-propagation", engine="embedded")


def test_an_algorithm_of_graphframes_needs_its_jar(spark):
    with pytest.raises(RunError, match=r"GraphFrames JAR.*--packages io.graphframes:graphframes-spark"):
        cluster(*worked_example().frames(), content="x", algorithm="label-propagation", engine="spark")


@pytest.mark.parametrize("settings", [{}, {"threshold": 0.0}, {"algorithm": "spectral", "clusters": 2}])
def test_a_table_too_large_for_one_task_is_refused_before_it_is_computed(settings, monkeypatch, caplog):
    monkeypatch.setattr("hybridsim_spark.mining.clustering.ALLOWED_PAIRS", 1000)  # in place of millions of vertices
    vertices = pd.DataFrame({"id": range(200), "x": [f"w{i % 7} v{i % 5}" for i in range(200)]})
    caplog.set_level("INFO")

    with pytest.raises(InputError, match=r"works in one task.*Raise task_memory"):
        cluster(vertices, content="x", task_memory=0.05, **settings)
    assert not {"profile", "combined"} & {getattr(record, "step", None) for record in caplog.records}
    assert cluster(vertices, content="x", task_memory=2, **settings).count() == 200
    assert cluster(vertices, content="x", task_memory=0.05, threshold=0.99).count() == 200
