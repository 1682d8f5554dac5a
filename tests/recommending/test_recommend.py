from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hybridsim_spark import InputError, hybrid_similarity, recommend
from hybridsim_spark.recommending.folds import folds_of
from hybridsim_spark.recommending.recommendation import recommendations
from hybridsim_spark.recommending.views import views_of
from hybridsim_spark.recommending.walks import WALKS
from tests.command import hybridsim, report, save, table
from tests.graphs import Graph, frame, prepared, rows_of, table_of, token_graph, vector_graph

SIZE, GROUP = 300, 10


def grouped_graph():
    """Half of the pairs within each group of ten are linked, and the content hints at the group. 0 is a hub."""
    random = np.random.default_rng(0)
    contents = [[-1, 100 + id // (3 * GROUP), *random.choice(60, 4).tolist()] for id in range(SIZE)]
    pairs = [(a, b) for a in range(SIZE) for b in range(a + 1, (a // GROUP + 1) * GROUP)]
    edges = [pair for pair in pairs if random.random() < 0.5] + [(0, id) for id in range(GROUP, SIZE - GROUP)]
    return Graph(list(range(SIZE)), contents, edges)


def random_graph():
    """Nothing in it tells where an edge is missing."""
    random = np.random.default_rng(0)
    edges = {tuple(sorted(pair)) for pair in random.integers(SIZE, size=(5 * SIZE, 2)).tolist()}
    return Graph(list(range(SIZE)), random.integers(50, size=(SIZE, 5)).tolist(), sorted(edges))


def recommended(job):
    result = recommendations(job)
    return rows_of(table_of(job, result)), result.notes


def pairs_of(rows):
    return set(zip(rows.src, rows.dst, strict=True))


def both_ways(edges):
    return {(a, b) for a, b, *_ in edges} | {(b, a) for a, b, *_ in edges}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recommend")
    assert hybridsim("recommend", *save(grouped_graph(), folder), "--show", "x", "--output", folder / "out") == 0
    return folder / "out"


def test_each_vertex_gets_its_likeliest_missing_links(output):
    graph, rows = grouped_graph(), table(output, "recommendations").sort_values(["src", "rank"])

    assert list(rows.columns) == ["src", "dst", "score", "rank", "src_x", "dst_x"]
    assert rows["rank"][rows.src > 0].tolist() == list(range(1, 11)) * (SIZE - 1)
    assert (rows.groupby("src").score.diff().dropna() <= 1e-9).all() and rows.score.between(0, 1).all()
    assert not pairs_of(rows) & both_ways(graph.edges) and (rows.src != rows.dst).all()
    assert rows.dst_x.map(list).tolist() == [graph.contents[id] for id in rows.dst]
    first = rows[rows["rank"] == 1]
    assert (first.src // GROUP == first.dst // GROUP).mean() > 0.9


def test_the_report_gives_the_recall_of_the_baselines_by_their_definitions(output):
    graph, held_out = grouped_graph(), report(output)["held_out"]
    edges = np.array(graph.edges)
    tested = folds_of(0)[0].holds(*edges.T)
    links, hidden = np.zeros((2, SIZE, SIZE))
    for matrix, ends in ((links, edges[~tested]), (hidden, edges[tested])):
        matrix[tuple(ends.T)] = matrix[tuple(ends.T[::-1])] = 1
    sets, degrees = [set(content) for content in graph.contents], links.sum(axis=1)
    content = np.array([[len(a & b) / len(a | b) for b in sets] for a in sets])
    neighbor = content @ np.where(degrees, links / np.maximum(degrees, 1), np.eye(SIZE))
    scores = {
        "content": content,
        "combined": content / 2 + (neighbor + neighbor.T) / 4,
        "adamic_adar": links / np.log(np.maximum(degrees, 2)) @ links,
        "resource_allocation": links / np.maximum(degrees, 1) @ links,
    }

    wanted = hidden.sum(axis=1)
    assert held_out["vertices"] == np.count_nonzero(wanted)
    for name, values in scores.items():
        values = np.where(links + np.eye(SIZE), 0, values.round(9))
        best = np.argsort(-values, kind="stable")[:, :10]
        recall = (
            np.take_along_axis(hidden * (values > 0), best, 1).sum(axis=1)[wanted > 0] / wanted[wanted > 0]
        ).mean()
        # Common neighbours tie often, and which of the tied are taken is not defined.
        assert held_out["recall"][name] == pytest.approx(recall, abs=1e-6 if name in ("content", "combined") else 0.02)
        assert held_out["recall"]["learned"] > recall


def test_the_rows_do_not_depend_on_how_the_work_is_cut(output, monkeypatch):
    monkeypatch.setattr("hybridsim_spark.runtime.blocks.LEAST_TASK_SECONDS", 1e-6)

    rows, _ = recommended(grouped_graph().job(task_memory=1, cores=5))

    pd.testing.assert_frame_equal(rows, table(output, "recommendations")[rows.columns], check_exact=True)


def test_rules_act_before_the_best_are_taken_and_change_no_score(output):
    vertices, edges = grouped_graph().frames()
    for name, count in (("parity", 2), ("third", 3)):
        vertices = vertices.append_column(name, pa.array(np.arange(SIZE) % count))
    inputs = vertices, edges, None, pa.table({"id": range(1, 100)}), pa.table({"id": range(20, SIZE)})

    rows, _ = recommended(prepared(*inputs, content="x", same="parity", different="third", top_k=30))

    assert rows.groupby("src").size().to_dict() == dict.fromkeys(range(1, 100), 30)
    assert ((rows.src % 2 == rows.dst % 2) & (rows.src % 3 != rows.dst % 3) & (rows.dst >= 20)).all()
    assert not pairs_of(rows) & both_ways(grouped_graph().edges)
    shared = rows.merge(table(output, "recommendations"), on=["src", "dst"])
    assert len(shared) > 100 and (shared.score_x == shared.score_y).all()


def test_listed_pairs_score_the_same_both_ways():
    graph = grouped_graph()
    unlinked = {(a, b) for a in range(1, SIZE) for b in range(1, SIZE) if a != b} - both_ways(graph.edges)
    near = sorted((a, b) for a, b in unlinked if a // GROUP == b // GROUP)
    far = sorted((a, b) for a, b in unlinked if a + b == SIZE and a // GROUP != b // GROUP)
    listed = [*near, *far, far[0], graph.edges[0], (5, 5)]

    rows = rows_of(recommend(*graph.frames(), content="x", pairs=frame(listed, "src long, dst long")))

    assert list(rows.columns) == ["src", "dst", "score"]
    assert list(zip(rows.src, rows.dst, strict=True)) == sorted(listed)
    scores = rows.groupby(["src", "dst"]).score.max()
    assert [scores[a, b] for a, b in near + far] == [scores[b, a] for a, b in near + far]
    assert scores[graph.edges[0]] == 1 and scores[5, 5] == 0
    # With a tenth of the edges hidden, about one in ten of a group's unlinked pairs is an edge.
    assert 0.04 < scores[near].mean() < 0.15 and scores[far].mean() < 0.005


def test_a_directed_graph_gets_links_in_the_direction_of_its_edges():
    graph = grouped_graph()
    graph = replace(graph, edges=[(a, b, 2.0) if a % 2 else (b, a, 2.0) for a, b in graph.edges if (a + b) % 2 and a])

    rows, _ = recommended(graph.job(direction="out", edge_weight="weight", top_k=1))

    means = rows.groupby(rows.src % 2).score.mean()
    assert means[1] > 5 * means[0]  # only odd vertices have edges out


@pytest.mark.parametrize("measure", ["shared_neighbors", "shortest_path"])
def test_a_measure_of_the_graph_does_not_see_the_hidden_edges(measure):
    _, notes = recommended(random_graph().job(measure=measure))

    assert notes["ranked_by"] == "learned"
    assert max(notes["held_out"]["recall"].values()) < 0.08  # chance is 10 in 290


def test_a_distance_is_learned_from_too():
    points = np.random.default_rng(0).random((SIZE, 2))
    nearest = np.argsort(np.linalg.norm(points[:, None] - points, axis=2))[:, 1:4]
    edges = [(a, b) for a, row in enumerate(nearest.tolist()) for b in row]
    job = Graph(list(range(SIZE)), points.tolist(), edges, "array<double>").job(measure="euclidean", top_k=2)

    recall = recommended(job)[1]["held_out"]["recall"]

    assert recall["learned"] > 0.85 > recall["adamic_adar"]


@pytest.mark.parametrize(
    ("graph", "measure"),
    [(replace(token_graph(30), edges=[]), "jaccard"), (vector_graph(14), "euclidean")],
    ids=["no edges", "a distance"],
)
def test_with_too_few_edges_it_ranks_by_combined_and_says_so(graph, measure, caplog):
    rows, notes = recommended(graph.job(measure=measure, top_k=3))

    expected = rows_of(hybrid_similarity(*graph.frames(), content="x", measure=measure, top_k=3, exclude_linked=True))
    expected["score"] = 1 / (1 + expected.combined) if measure == "euclidean" else expected.combined
    pd.testing.assert_frame_equal(rows, expected[["src", "dst", "score", "rank"]])
    assert notes["ranked_by"] == "combined" and "too few edges" in caplog.text


@pytest.mark.parametrize("direction", ["both", "out"])
@pytest.mark.parametrize("measure", ["jaccard", "manhattan"])
def test_with_too_few_edges_a_linked_pair_is_still_certain(measure, direction):
    vertices = pd.DataFrame({"id": [1, 2, 3], "x": ["a b", "b c", "a b c"]})
    pairs, given = [(1, 1), (1, 2), (1, 2), (1, 3), (2, 1)], {"measure": measure, "direction": direction}

    found = recommend(vertices, [(1, 2)], content="x", pairs=pairs, **given).toPandas()

    (combined,) = hybrid_similarity(vertices, [(1, 2)], content="x", pairs=[(1, 3)], **given).toPandas().combined
    assert list(zip(found.src, found.dst, strict=True)) == pairs
    assert found.score.tolist() == [0, 1, 1, combined if measure == "jaccard" else 1 / (1 + combined), 1]


def test_a_threshold_drops_the_unlikely(output):
    rows, _ = recommended(grouped_graph().job(threshold=0.05))

    everything = table(output, "recommendations")
    assert 0 < len(rows) < len(everything) and pairs_of(rows) == pairs_of(everything[everything.score >= 0.05])


def test_a_complete_graph_has_no_missing_links():
    graph = Graph(list(range(20)), [[1]] * 20, [(a, b) for a in range(20) for b in range(a)])

    assert recommended(graph.job())[0].empty


@pytest.mark.parametrize(
    ("settings", "message"), [({"all_pairs": True}, "all_pairs.*Drop it"), ({"threshold": 2}, "0 to 1")]
)
def test_selections_with_no_meaning_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        recommend(*token_graph(30).frames(), content="x", **settings)


def test_the_walk_that_finds_the_edges_gets_the_most_say():
    job = replace(grouped_graph(), contents=random_graph().contents).job(measure="jaccard")
    test, fold, *_ = folds_of(0)

    *votes, _ = views_of(job, test, [fold])[1][0].votes

    by_content = [vote for vote, walk in zip(votes, WALKS, strict=False) if "alike" in walk.steps]
    assert max(votes) == 1 and max(by_content) < 0.2
