"""Scores that are very small, and tables that are far too large."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from hybridsim_spark import InputError
from hybridsim_spark.mining.labels import vote
from hybridsim_spark.search.exact import Exact
from tests.graphs import Graph, table_of


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize(("measure", "scale"), [("euclidean", 1e-10), ("manhattan", 1e-30), ("euclidean", 1e12)])
def test_the_nearest_come_first_at_any_scale(measure, scale, width):
    points = np.random.default_rng(0).standard_normal((60, width))
    graph = Graph(list(range(60)), (scale * points).tolist(), [(0, 1)], "array<double>")
    distances = cdist(points, points, {"manhattan": "cityblock"}.get(measure, measure))
    nearest, within = graph.job(measure=measure, top_k=3), graph.job(measure=measure, threshold=scale * width**0.5)

    ranked = table_of(nearest, nearest.table("content")).sort_values(["src", "rank"])

    assert ranked.dst.tolist() == np.argsort(distances)[:, 1:4].ravel().tolist()
    assert within.table("content").notes["rows"] == (distances <= width**0.5).sum() - 60


def test_small_similarities_are_ranked():
    graph = Graph([0, 1, 2], [[0.0], [3e10], [1e10]], [(0, 1)], "array<double>")
    job = graph.job(measure="euclidean", options={"as_similarity": True}, top_k=1)

    assert table_of(job, job.table("content")).sort_values("src").dst.tolist() == [2, 2, 0]


@pytest.mark.parametrize("scale", [1e-15, 1, 1e15])
def test_the_nearest_neighbour_outvotes_two_far_ones_at_any_scale(scale):
    votes = vote(np.zeros(3, int), np.array([1, 0, 0]), scale * np.array([1.0, 4, 4]), 1, distance=True)

    assert (votes.winners[0], votes.confidence[0]) == (1, pytest.approx(2 / 3))


@pytest.mark.parametrize(("heavy", "expected"), [([[0.0, 0.0], [0.0, 0.0]], 1), ([[0.3, 0.7], [-0.9, -2.1]], 0)])
def test_a_light_neighbourhood_has_a_direction_unless_it_cancels(heavy, expected):
    edges = [(0, 2, 1e7), (0, 3, 1e7), (0, 4, 1e-7), (1, 4, 1.0)]
    graph = Graph(list(range(5)), [[1.0, 0.0], [1.0, 0.1], *heavy, [0.0, 1.0]], edges, "array<double>")
    job = graph.job(measure="cosine", edge_weight="weight", all_pairs=True)

    rows = table_of(job, job.table("profile")).set_index(["src", "dst"])

    assert rows.surroundings[0, 1] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["exact", "lsh"])
def test_a_threshold_that_passes_nearly_all_is_refused_from_a_glance(monkeypatch, method):
    size, made, lists = 6000, [], Exact.lists
    monkeypatch.setattr(Exact, "lists", lambda *given: made.append(lists(*given)) or made[-1])
    points = 1 + np.random.default_rng(0).random((size, 4))
    graph = Graph(list(range(size)), points.tolist(), [(0, 1)], "array<double>")
    job = graph.job(threshold=0.5, method=method, max_rows=10**7)

    with pytest.raises(InputError, match="max_rows"):
        job.table("combined")
    assert sum(lists.rows for lists in made) < 1e6
