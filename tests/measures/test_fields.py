"""Content in weighted fields."""

import json
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from hybridsim_spark import InputError, explain, measures
from hybridsim_spark.core.settings import COLUMNLESS, Settings
from hybridsim_spark.measures.base import Form
from tests.command import hybridsim
from tests.graphs import frame
from tests.measures import formulas as f
from tests.measures.jobs import content_scores, quick_job, table
from tests.measures.test_formulas import EDGES, IDS, LETTERS, LINKED, SERIES, TFIDF, VECTORS, WORDS, LengthGap
from tests.oracle import Oracle, cosines, jaccard, pairwise

TAGS = WORDS[::-1]
FILLED = np.array([id > 8 and id != 20 for id in IDS])  # so that a whole block is empty
POINTS = VECTORS * (np.array(IDS) != 12)[:, None]
TEXT, SETS, LINKS = cosines(TFIDF), pairwise(jaccard, TAGS), cosines(f.weighted(1.0 * (LINKED > 0), idf="log"))


def nearness(distances, filled=FILLED):
    return np.outer(filled, filled) / (1 + distances)


@pytest.fixture(scope="module")
def inputs():
    def sparse(values):
        return [value.tolist() if FILLED[id] else [] if id % 2 else None for id, value in enumerate(values)]

    columns = {
        "text string": [" ".join(words) for words in WORDS],
        "meta struct<tags: array<string>>": [(tags,) for tags in TAGS],
        "point array<double>": sparse(POINTS),
        "series array<double>": sparse(SERIES),
        "letters string": [None, *LETTERS[1:]],
        "nothing string": [None] * len(IDS),
        "`text=1` string": [" ".join(tags) for tags in TAGS],
        "`a=b:c` string": [""] * len(IDS),
    }
    vertices = frame(zip(IDS, *columns.values(), strict=True), ", ".join(["id long", *columns]))
    return vertices, frame(EDGES, "src long, dst long")


HAS_WORDS = np.array(IDS) > 0
CASES = {
    "flag": ({"content": "text=7:tfidf, meta.tags=3"}, 0.7 * TEXT + 0.3 * SETS),
    "equal": ({"content": "text,meta.tags"}, (TEXT + SETS) / 2),
    "links": ({"content": "text,links=3:shared_neighbors,point=0"}, 0.25 * TEXT + 0.75 * LINKS),
    "empty column": ({"content": {"text": 1, "nothing": 1}}, TEXT / 2),
    "one measure": ({"content": "text=1,meta.tags=1", "measure": "jaccard"}, (pairwise(jaccard, WORDS) + SETS) / 2),
    "options": (
        {"content": {"text": {"options": {"idf": "log"}}, "meta.tags": 1}, "options": {"idf": "none", "shingles": 1}},
        (TEXT + SETS) / 2,
    ),
    "standardised": (
        {"content": "text=1,point=1:euclidean", "options": {"point.standardize": True}},
        (TEXT + nearness(pairwise(f.minkowski(2), POINTS / POINTS[FILLED].std(axis=0)))) / 2,
    ),
    "distances": (
        {"content": "point=2:manhattan,series=1:dtw,letters=1:edit"},
        nearness(pairwise(f.minkowski(1), POINTS)) / 2
        + nearness(pairwise(f.dtw, SERIES)) / 4
        + nearness(pairwise(f.levenshtein, LETTERS), HAS_WORDS) / 4,
    ),
    "own": (
        {"content": {"letters": {"measure": LengthGap()}}},
        nearness(LengthGap().scores(LETTERS, LETTERS), HAS_WORDS),
    ),
    "real names": ({"content": "text=1,a=b:c", "measure": "jaccard"}, SETS),
}


@pytest.mark.parametrize("case", CASES)
def test_fields_are_a_weighted_mean(inputs, case):
    settings, scores = CASES[case]

    job = quick_job(inputs, top_k=4, **settings)

    np.testing.assert_allclose(content_scores(job), scores, atol=1e-9)
    Oracle(IDS, scores, EDGES).check(table(job), top_k=4)


def test_fields_of_vectors_keep_the_fast_paths(inputs):
    linear = quick_job(inputs, content="text=1,point=1,links=1:shared_neighbors").graph.scorer
    mixed = quick_job(inputs, content="text=1,point=1:euclidean,meta.tags=1").graph.scorer

    assert linear.linear
    assert [space.kind for space in mixed.spaces] == ["tokens", "points", "sets"]
    assert linear.float32_error
    assert mixed.float32_error


@pytest.mark.parametrize("content", ["text=1,point=1:euclidean,links=1:shared_neighbors", "meta.tags=1,letters=1:edit"])
def test_fields_are_searched(inputs, content):
    job = quick_job(inputs, content=content, top_k=3, method="lsh", task_memory=1)

    rows = table(job)

    Oracle(IDS, content_scores(job), EDGES).check_scores(rows)
    assert len(rows) > 2 * len(IDS)


def test_shared_neighbors_follow_the_direction(inputs):
    out = np.zeros((len(IDS) + 1,) * 2)
    out[tuple(np.transpose(EDGES))] = 1
    np.fill_diagonal(out, 0)

    job = quick_job(inputs, measure="shared_neighbors", direction="out")

    np.testing.assert_allclose(content_scores(job), cosines(f.weighted(out[:-1, :-1], idf="log")), atol=1e-12)


def test_settings_keep_their_fields_when_copied():
    settings = Settings(content={"a=1": 2, "b": {"options": {"tf": "log"}}, "links": {"measure": "pagerank"}})

    assert settings.content == ("a=1", "b")
    assert [field.weight for field in replace(settings, top_k=3).content_fields] == [2, 1, 1]
    assert Settings(**asdict(settings)) == settings
    assert replace(settings, content="c").content_fields == Settings(content="c").content_fields


def test_the_measures_that_need_no_column_are_listed():
    assert set(COLUMNLESS) == {name for name, kind in measures.MEASURES.items() if Form.NONE in kind.forms}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"content": "text=-1,point=2"}, 'field "text" is -1.0. It must be at least 0'),
        ({"content": {"text": "much"}}, "must be a finite number"),
        ({"content": {"text": float("nan")}}, "must be a finite number"),
        ({"content": {"text": True}}, "must be a finite number"),
        ({"content": "text=much,point=2"}, '"text" needs a weight that is a finite number, not "much"'),
        ({"content": "text=0"}, "weight 0"),
        ({"content": {"text": {"wieght": 1}}}, 'Did you mean "weight"'),
        ({"content": "txet=1,point=1"}, 'Did you mean "text"'),
        ({"content": "txet=0,point=1"}, 'Did you mean "text"'),
        ({"content": "text=2:tfdif"}, 'Did you mean "tfidf"'),
        ({"content": "text=2:dtw"}, "dtw cannot compare text"),
        ({"content": "text=2", "options": {"window": 1}}, 'No field takes the option "window"'),
        ({"content": "text=2", "options": {"txet.tf": "log"}}, 'names no field. Did you mean "text"'),
        ({"content": "text=2", "options": {"as_distance": True}}, "cannot go with as_distance"),
        ({"content": "text=1:edit,series=1:dtw", "method": "lsh"}, "edit or dtw has no lsh"),
    ],
)
def test_bad_fields(inputs, settings, message):
    with pytest.raises(InputError, match=message):
        quick_job(inputs, **settings)


def test_explain_shows_each_part(inputs):
    content = "text=2,point=1:euclidean,links=1:shared_neighbors"
    distance = nearness(pairwise(f.minkowski(2), POINTS))
    scores = TEXT / 2 + distance / 4 + LINKS / 4

    found = explain(*inputs, content=content, pair=(10, "14"), show="letters")

    assert [part.part for part in found.fields] == pytest.approx(
        [TEXT[10, 14] / 2, distance[10, 14] / 4, LINKS[10, 14] / 4]
    )
    assert found.content == pytest.approx(scores[10, 14])
    assert found.neighbor == pytest.approx(scores[10, LINKED[14] > 0].mean())
    assert set(found.fields[2].shared_terms) == set(map(str, np.flatnonzero(LINKED[10] * LINKED[14])))
    assert f"10 ({LETTERS[10]}) and 14 ({LETTERS[14]})" in str(found)
    assert "point (euclidean)" in str(found)


def test_explain_suggests_an_id():
    vertices = frame([("curl", "a b"), ("wget", "b c")], "id string, text string")
    edges = frame([("curl", "wget")], "src string, dst string")

    with pytest.raises(InputError, match='Did you mean "wget"'):
        explain(vertices, edges, content="text", pair=("curl", "wgte"))


def test_fields_from_files(tmp_path):
    (tmp_path / "v.csv").write_text("id,code,tags,code=1\n1,007,a|b,x\n2,07,b|c,x\n3,1,d,y\n")
    (tmp_path / "e.csv").write_text("src,dst\n1,3\n")
    (tmp_path / "s.csv").write_text("src,dst,score\n1,2,0.25\n")
    (tmp_path / "run.toml").write_text(
        """
        vertices = "v.csv"
        edges = "e.csv"
        all_pairs = true
        [content]
        code = { weight = 2, measure = "edit" }
        tags = { measure = "jaccard", options = { separator = "|" } }
        given = { measure = "precomputed", options = { table = "s.csv" } }
        """
    )
    plain = "--vertices", tmp_path / "v.csv", "--edges", tmp_path / "e.csv", "--content", "code=1"

    assert hybridsim("run", tmp_path / "run.toml", "--output", tmp_path / "fields") == 0
    assert hybridsim("run", *plain, "--output", tmp_path / "plain") == 0

    first, second = (
        pd.read_parquet(tmp_path / name / "combined").set_index(["src", "dst"]) for name in ("fields", "plain")
    )
    report = json.loads((tmp_path / "fields" / "report.json").read_text())
    assert first.content.sort_index().iloc[0] == pytest.approx((2 / 2 + 1 / 3 + 0.25) / 4)
    assert second.content.sort_index().iloc[0] == pytest.approx(1)
    assert report["measure"]["fields"][2]["options"]["table"].endswith("s.csv")
