"""A result with no rows comes with one line that says why."""

import pandas as pd
import pytest

from hybridsim_spark import classify, hybrid_similarity, recommend
from tests.command import hybridsim

VERTICES = pd.DataFrame({"id": [1, 2, 3], "x": ["a b", "a c", None], "own": list("pqr"), "all": 1, "n": [1, 5, 9]})
EDGES = [(1, 3), (2, 3)]


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rank_by": "neighbor", "targets": [1, 2], "sources": [1, 2]}, "The content of 1 of the 3 vertices is empty"),
        ({"content": "own", "rank_by": "content"}, "no pair has a content score above 0"),
        ({"threshold": 0.99}, "no pair has a combined score of at least 0.99"),
        ({"content": "n", "measure": "euclidean", "threshold": 0.5}, "distance of at most 0.5"),
        ({"same": "own"}, "no pair is allowed by same."),
        ({"different": "all", "all_pairs": True}, "no pair is allowed by different."),
        ({"sources": [1], "targets": [1]}, "no pair is allowed by sources and targets"),
        ({"pairs": []}, "pairs lists none"),
    ],
)
def test_a_table(settings, cause, caplog):
    assert not hybrid_similarity(VERTICES, EDGES, **{"content": "x"} | settings).count()
    (line,) = warnings_in(caplog)
    assert "has no rows" in line and cause in line


def test_a_table_with_rows_has_no_such_line(caplog):
    assert hybrid_similarity(VERTICES, EDGES, content="x").count()
    assert not warnings_in(caplog)


def test_recommendations(caplog):
    assert not recommend(VERTICES, [*EDGES, (1, 2)], content="x").count()
    assert "no rows: no unlinked pair" in caplog.text


def test_predictions(caplog):
    assert not classify(VERTICES, EDGES, content="x", label="own").count()
    assert 'nothing to predict: every vertex has a label in "own"' in caplog.text
    classify(VERTICES.assign(y=["p", "q", None]), content="x", label="y")
    assert "No label was predicted" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--same", "own"], "no pair is allowed by same"),
        (["recommend", "--same", "own"], "no unlinked pair is allowed by same"),
        (["classify", "--label", "own"], "nothing to predict"),
    ],
)
def test_the_commands(arguments, cause, tmp_path, capsys):
    VERTICES.to_parquet(tmp_path / "v.parquet")

    assert (
        hybridsim(*arguments, "--vertices", tmp_path / "v.parquet", "--content", "x", "--output", tmp_path / "o") == 0
    )
    assert capsys.readouterr().err.count(cause) == 1
