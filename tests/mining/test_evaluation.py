import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from hybridsim_spark import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.holdout import Fold
from hybridsim_spark.mining.advice import recommended
from hybridsim_spark.mining.evaluation import check, evaluate_job
from hybridsim_spark.mining.figures import Figure
from hybridsim_spark.scoring.selection import Selection
from tests.graphs import Graph, planted_graph, worked_example
from tests.mining.graphs import GROUPS, labelled, noisy_graph
from tests.oracle import unit

TAG = "<script>{{7*7}}"
LABELS = np.arange(60) % 3 * (np.arange(60) > 9)  # a few are wrong


def accuracy(wrong, size=250):
    return Figure.ratio(~np.isin(np.arange(size), wrong), np.ones(size, int))


def test_intervals():
    for wrong in (0, 50):
        expected = stats.binomtest(250 - wrong, 250).proportion_ci(method="wilson")
        assert accuracy(range(wrong)).interval == pytest.approx(list(expected))
    random = np.random.default_rng(0)
    found = [Figure.auc(random.normal(1, 1, 80), random.normal(0, 1, 80)).interval for _ in range(400)]
    assert np.mean([low < stats.norm.cdf(0.5**0.5) < high for low, high in found]) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(
    ("wrong", "expected"),
    [((50, 48, 52), 0.5), ((90, 48, 50), 1.0), ((90, 30, 50), 0.8), ((50, 30, 90), 0.8), ((50, 50, 50), 0.5)],
)
def test_a_change_is_recommended_only_beyond_noise(wrong, expected):
    selections = [Selection("combined", weight, False, 10) for weight in (0.5, 0.8, 1.0)]
    figures = {selection: accuracy(range(count)) for selection, count in zip(selections, wrong, strict=True)}

    assert recommended(figures, selections[0]).content_weight == expected


@pytest.fixture(scope="module")
def graph():
    planted, names = planted_graph(), [f"{TAG}{id:02}" for id in range(60)]
    edges = [*planted.edges, *((0, id) for id in range(1, 25))]
    contents = [[f"t{token}" for token in tokens] for tokens in planted.contents]
    return Graph(names, contents, [(names[a], names[b]) for a, b in edges] + [(names[0], "stranger")], "array<string>")


@pytest.fixture(scope="module")
def found(graph):
    return evaluate_job(labelled(graph, LABELS, top_k=5, task_memory=0.05))


def top_5(graph, row, **rules):
    tokens = sorted({token for content in graph.contents for token in content})
    vectors = unit(np.array([np.isin(tokens, content) for content in graph.contents], float))
    oracle = graph.oracle(content_weight=row["content_weight"], vectors=vectors)
    closeness = oracle.selectable(row["table"], 5, **rules)
    return np.argsort(-closeness.round(9), axis=1, kind="stable")[:, :5], getattr(oracle, row["table"])


def rows_in(found):
    return [*found.figures["by_content_weight"], *found.figures["profile_by_content_weight"]]


def test_label_figures_follow_the_definitions(graph, found):
    assert len(rows_in(found)) == 22
    for row in rows_in(found):
        nearest, scores = top_5(graph, row)
        votes = [np.bincount(LABELS[ids], scores[id, ids]).round(8).argmax() for id, ids in enumerate(nearest)]
        assert row["precision_at_k"] == pytest.approx((LABELS[nearest] == LABELS[:, None]).mean())
        assert row["knn_accuracy"] == pytest.approx((votes == LABELS).mean())


def test_link_figures_follow_the_definitions(graph, found):
    linked, tested = graph.oracle().linked, found.tested_pairs
    hidden, pairs = linked & Fold(0, 0, 0.15).holds(*np.indices((60, 60))), (tested.src_number, tested.dst_number)
    left = linked & ~hidden
    graph = replace(graph, edges=[(graph.ids[a], graph.ids[b]) for a, b in np.argwhere(left)])

    assert list(tested.linked) == list(hidden[pairs]) == list(linked[pairs])
    assert found.figures["tested_edges"] == hidden.sum() / 2 == len(tested) / 2
    by_links = left / np.log(np.maximum(left.sum(axis=0), 2)) @ left
    closeness = np.where(left | np.eye(60, dtype=bool), 0, by_links).round(9)
    best = np.argsort(-closeness, axis=1, kind="stable")[:, :5]
    best = np.where(np.take_along_axis(closeness, best, 1) > 0, best, np.arange(60)[:, None])
    trials = [(row, *top_5(graph, row, exclude_linked=True)) for row in rows_in(found)]
    for row, nearest, scores in [*trials, (found.figures["adamic_adar"], best, by_links)]:
        assert row["link_auc"] == pytest.approx(roc_auc_score(tested.linked, scores[pairs].round(9)))
        assert row["link_recall_at_k"] == pytest.approx(np.take_along_axis(hidden, nearest, 1).sum() / hidden.sum())


def test_a_measure_of_the_graph_does_not_see_the_hidden_edges():
    tested = evaluate_job(noisy_graph(1, 0).job(measure="shared_neighbors")).tested_pairs

    assert list(tested.content > 0) == list(tested.adamic_adar > 0)
    assert (tested.content > 0).any()


def test_concentration_and_examples(graph, found):
    assert [row["table"] for row in found.figures["concentration"]] == ["combined", "combined", "profile"]
    for i, row in enumerate(found.figures["concentration"]):
        nearest = top_5(graph, row)[0]
        places = np.bincount(nearest.ravel())
        assert (row["commonest_dst"]["id"], row["commonest_share_of_lists"]) == (
            graph.ids[places.argmax()],
            places.max() / 60,
        )
        for example in found.examples:
            ids = nearest[graph.ids.index(example["vertex"]["id"])]
            assert [one["title"] for one in example["lists"][i]] == [", ".join(graph.contents[id]) for id in ids]


def test_the_page_keeps_text_as_text(found):
    page = found.to_html()

    assert "<script" not in page
    assert "stranger" in page
    assert "&lt;script&gt;{{7*7}}" in page
    assert found.examples[0]["vertex"]["title"] in page
    assert json.loads(json.dumps(found.figures, allow_nan=False)) == found.figures


def test_the_objective_decides():
    job = labelled(noisy_graph(1, 0), GROUPS, content_weight=1.0, objective="precision_at_k")

    figures = evaluate_job(job).figures

    assert figures["recommended_by"] == "precision_at_k"
    assert figures["recommendation"]["change"]
    assert figures["recommendation"]["precision_at_k_interval"][0] > figures["current"]["precision_at_k_interval"][1]
    assert figures["verdict"].startswith("The links help")


def test_no_edges_or_one_class():
    edgeless = replace(worked_example(), edges=[])

    found = evaluate_job(labelled(edgeless, [True, True, False, False]))

    assert (found.recommendation["change"], found.figures["adamic_adar"]) == (False, None)
    assert "The links do not help" in found.to_html()
    with pytest.raises(InputError, match=r"too few edges.*of one class"):
        evaluate_job(labelled(edgeless, [1] * 4))
    with pytest.raises(InputError, match="--label"):
        check(Settings(objective="knn_accuracy"))
