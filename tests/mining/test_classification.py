import numpy as np
import pyarrow as pa
import pytest

from hybridsim_spark import InputError, classify
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.mining.classification import predict
from hybridsim_spark.mining.labels import NO_LABEL, vote
from tests.graphs import rows_of, token_graph, worked_example
from tests.mining.graphs import GROUPS, labelled, noisy_graph

MOSTLY_KNOWN = [*GROUPS[:240].tolist(), *[None] * 60]


def predicted(job):
    predictions, notes = predict(job, None)
    return rows_of(job.runner.collect(predictions).to_pandas()), notes


def test_the_vote():
    rows, codes = np.array([0, 0, 0, 1, 1, 3]), np.array([2, 1, 1, 5, 4, 0])
    scores = np.array([0.5, 0.25, 0.5, 0.25, 0.25, 0.0])

    similar, distant = (vote(rows, codes, scores, 4, distance=flag) for flag in (False, True))

    assert (list(similar.winners), list(similar.confidence)) == ([1, 4, NO_LABEL, NO_LABEL], [0.6, 0.5, 0, 0])
    assert (list(distant.winners), list(distant.confidence)) == ([1, 4, NO_LABEL, 0], [0.75, 0.5, 0, 1])


def test_a_setting_is_given_even_if_it_is_the_default():
    assert "content_weight" in Settings.of({"content_weight": 0.5}).given
    assert "content_weight" not in Settings.of({"content_weight": None}).given


def test_the_nearest_labelled_vertices_vote_with_their_scores():
    graph = token_graph(50)
    graph.ids, graph.contents = [*graph.ids, 999], [*graph.contents, [777]]
    vertices, edges = graph.frames()
    vertices = vertices.append_column("y", pa.array([None if id % 2 else id % 3 for id in graph.ids]))

    rows = rows_of(classify(vertices, edges, content="x", label="y", top_k=25, rank_by="combined"))

    oracle, ids = graph.oracle(), np.array(graph.ids)
    assert list(rows.id) == sorted(ids[ids % 2 == 1])
    assert rows.iloc[-1, 1:].isna().all()  # nothing is like the last vertex
    for id, label, confidence in rows.dropna().itertuples(index=False):
        votes = np.bincount(ids % 3, oracle.combined[oracle.index[id]] * (ids % 2 == 0))
        assert (votes[int(label)], confidence) == pytest.approx((votes.max(), votes.max() / votes.sum()))
    assert len(rows.dropna()) == oracle.combined[ids % 2 == 1][:, ids % 2 == 0].any(axis=1).sum()


@pytest.mark.parametrize(("own_tokens", "step", "helps"), [(1, 0, True), (5, None, False)])
def test_links_are_chosen_only_where_they_help(own_tokens, step, helps):
    rows, notes = predicted(labelled(noisy_graph(own_tokens, step), MOSTLY_KNOWN))

    trial = notes["leave_one_out"]
    assert (notes["table"] != "content") == helps
    assert (rows.label == rows.id % 3).mean() > 0.9
    assert trial["sample"] == 240
    assert trial["accuracy"] - trial["content_accuracy"] >= 0.1 * helps


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["p"] * 4, []), (["p", " ", " ", " "], ["p"] * 3), ([7.0, 7.0, np.nan, np.nan], [7, 7])],
)
def test_all_labelled_one_labelled_and_one_class(labels, expected):
    graph = worked_example()
    graph.contents, graph.edges = [[0, *tokens] for tokens in graph.contents], []

    assert list(predicted(labelled(graph, labels))[0].label) == expected


@pytest.mark.parametrize(
    ("labels", "message"), [(pa.nulls(4, pa.string()), "No vertex has a label"), ([[1, 2]] * 4, "one value for each")]
)
def test_unusable_labels(labels, message):
    with pytest.raises(InputError, match=message):
        predict(labelled(worked_example(), labels), None)
