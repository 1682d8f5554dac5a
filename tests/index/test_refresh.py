"""A refresh gives the table of a full run under the same statistics, or is a full run and says why."""

import math
import sys
from collections import Counter

import numpy as np
import pytest

from hybridsim_spark.pipeline import Inputs
from hybridsim_spark.search import planner
from tests.graphs import dataset, frame
from tests.index.nights import Catalogue, assert_same_rows, insist_on_refreshing, night
from tests.oracle import Oracle, cosines

ALL = ("combined", "contextual", "neighbor", "content", "profile")
RULES = {"same": "lang", "different": "shop", "exclude_linked": True}
# Each has settings, the routes to take in turn, and whether the lists have spare places.
CASES = {
    "sets": ({"content": "tags", "top_k": 4, "tables": ALL}, ["sweep", "direct"], True),
    "fields and rules": (
        {"content": "text=3,tags=1,links=1:shared_neighbors", "top_k": 3, "edge_weight": "weight", **RULES},
        ["sweep", "direct"],
        False,
    ),
    "vectors": ({"content": "vector", "top_k": 3, "direction": "out", "tables": ALL}, ["product", "sweep"], True),
    "threshold": ({"content": "text", "threshold": 0.3, "tables": ALL[::2], **RULES}, ["product", "sweep"], False),
    "distance": ({"content": "vector", "measure": "euclidean", "options": {"standardize": True}}, ["sweep"], True),
    "records": ({"content": "price,shop", "options": {"categorical": "iof"}, "top_k": 2}, ["direct", "sweep"], True),
    "topics": ({"content": "text", "measure": "lsa", "options": {"dimensions": 5}}, ["product"], False),
    "edit": ({"content": "text", "measure": "edit", "top_k": 2, "threshold": 9}, ["sweep", "direct"], True),
    "all pairs": ({"content": "text", "all_pairs": True, "direction": "in"}, ["all"], False),
}


def prefer(monkeypatch, name, routes=planner.routes):
    def preferred(*arguments, **keywords):
        found = routes(*arguments, **keywords)
        return [route for route in found if route.name == name] or found

    monkeypatch.setattr(planner, "routes", preferred)


@pytest.mark.parametrize("case", CASES)
def test_days_of_refreshes_equal_full_runs(case, tmp_path, monkeypatch):
    settings, routes, spare = CASES[case]
    insist_on_refreshing(monkeypatch, spare=spare)
    shop = Catalogue(seed=len(case))
    ids = {"sources": lambda id: id % 7, "targets": lambda id: id % 11} if case == "fields and rules" else {}
    today = night(shop.inputs(**ids), tmp_path / "0", **settings)

    for day in range(1, 5):
        if day == 2:
            shop.items[500] = shop.item()
        elif day == 3:
            for best, _ in Counter(today.rows().groupby("src").dst.first()).most_common(3):
                shop.remove(best)
            shop.link(1)
        else:
            shop.drift()
        prefer(monkeypatch, route := routes[day % len(routes)])
        today = night(shop.inputs(**ids), tmp_path / str(day), tmp_path / str(day - 1), **settings)

        notes = today.results["combined"].notes
        assert today.mode == "incremental"
        assert route in notes["routes"]
        assert 0 < notes["made_anew"] < len(shop.items)
        for table in today.results:
            assert len(today.rows(table)) == today.results[table].notes["rows"] > 20
            assert_same_rows(today.rows(table), today.in_full(table))


def test_idf_is_kept_and_new_tokens_count(tmp_path, monkeypatch):
    insist_on_refreshing(monkeypatch)
    shop = Catalogue()
    before = Counter(word for item in shop.items.values() for word in set(item["text"].split()))
    night(shop.inputs(), tmp_path / "0", content="text")
    shop.items |= {id: shop.item() | {"text": "fresh w1 w2"} for id in (1, 2, 3)}

    rows = night(shop.inputs(), tmp_path / "1", tmp_path / "0", content="text").rows()

    idf = {word: math.log(120 / holders) for word, holders in (before + Counter(fresh=3)).items()}
    weights = np.array([[item["text"].split().count(word) * idf[word] for word in idf] for item in shop.items.values()])
    Oracle(list(shop.items), cosines(weights), list(shop.edges)).check(rows, top_k=10)


def test_spare_places_save_making_lists_anew(tmp_path, monkeypatch):
    anew = []
    for spare in (False, True):
        insist_on_refreshing(monkeypatch, spare=spare)
        shop, settings = Catalogue(), {"content": "vector", "tables": ["content"]}
        night(shop.inputs(), tmp_path / f"{spare}0", **settings)
        shop.remove(1010)
        today = night(shop.inputs(), tmp_path / f"{spare}1", tmp_path / f"{spare}0", **settings)
        anew.append(today.results["content"].notes["made_anew"])
    assert anew[0] > anew[1] == 0


@pytest.fixture(scope="module")
def yesterday(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yesterday")
    return folder, night(Catalogue(400).inputs(), folder, content="text", task_memory=64).rows()


def test_nothing_changed_and_nothing_is_scored(yesterday, tmp_path):
    today = night(Catalogue(400).inputs(), tmp_path, yesterday[0], content="text", show="shop")

    assert (today.mode, today.results["combined"].notes["routes"]) == ("incremental", [])
    assert not any(today.run.notes["vertices"].values())
    assert_same_rows(today.rows().drop(columns=["src_shop", "dst_shop"]), yesterday[1])


def rewritten(shop):
    shop.items = {id: shop.item() for id in shop.items}


def common_word(shop):
    for id in shop.some(60):
        shop.items[id]["text"] = " ".join(f"w{word}" for word in range(40, 60))


@pytest.mark.parametrize(
    ("change", "settings", "reason"),
    [
        (rewritten, {}, "too large to gain"),
        (common_word, {}, 'statistics of "text" have drifted'),
        (Catalogue.drift, {"top_k": 5, "content_weight": 1}, "settings have changed: content_weight, top_k"),
    ],
)
def test_a_full_run_says_why_and_fits_anew(change, settings, reason, yesterday, tmp_path):
    shop, settings = Catalogue(400), {"content": "text", "task_memory": 64} | settings
    change(shop)

    today = night(shop.inputs(), tmp_path / "refreshed", yesterday[0], **settings)

    assert today.mode == "full"
    assert reason in today.run.notes["reason"]
    assert_same_rows(today.rows(), night(shop.inputs(), tmp_path / "plain", **settings).rows())


def test_a_measure_that_may_have_changed_means_a_full_run(tmp_path, monkeypatch):
    source = "import os\ndef near(a, b):\n    return float(os.environ['NEAR']) / (1 + abs(a - b))\n"
    (tmp_path / "nightly_measure.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "nightly_measure", raising=False)
    inputs, reasons = Catalogue(40).inputs(), []
    for day, (factor, comment) in enumerate([("1", ""), ("1", ""), ("0.5", ""), ("0.5", "# edited")]):
        monkeypatch.setenv("NEAR", factor)
        (tmp_path / "nightly_measure.py").write_text(source + comment)
        folders = tmp_path / str(day), tmp_path / str(day - 1)
        reasons.append(night(inputs, *folders, content="price", measure="nightly_measure:near").run.notes["reason"])

    assert reasons[1] is None
    assert "no longer gives the stored scores" in reasons[2]
    assert "measure_files" in reasons[3]


def test_a_measure_of_the_whole_graph_means_a_full_run(tmp_path):
    shop = Catalogue(40)
    settings = {"measure": "shortest_path", "options": {"length": "weight"}}
    night(shop.inputs(), tmp_path / "0", **settings)
    shop.edges[next(iter(shop.edges))] = 0.5  # a length, and nothing else

    today = night(shop.inputs(), tmp_path / "1", tmp_path / "0", **settings)

    assert today.run.notes["reason"] == "Under shortest_path, any change can alter any score."


def test_a_sparse_vector_may_join_dense_ones(tmp_path, monkeypatch):
    insist_on_refreshing(monkeypatch)
    columns = "id long, x struct<type tinyint, size int, indices array<int>, values array<double>>"  # as Spark ML's
    rows = [(id, {"type": 1, "values": [id, 1, 2]}) for id in range(6)]
    for day, more in enumerate([[], [(6, {"type": 0, "size": 3, "indices": [2], "values": [5]})]]):
        frames = map(dataset, [frame(rows + more, columns), frame([(0, 1)], "src long, dst long")])
        today = night(Inputs(*frames), tmp_path / str(day), tmp_path / str(day - 1), content="x")

    assert today.mode == "incremental"
    vectors = np.array([*(vector["values"] for _, vector in rows), [0, 0, 5]], float)
    Oracle(list(range(7)), cosines(vectors), [(0, 1)]).check(today.rows(), top_k=10)


@pytest.mark.parametrize("exactly", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_an_approximate_refresh_does_not_decay(exactly, tmp_path, monkeypatch):
    insist_on_refreshing(monkeypatch)
    monkeypatch.setattr("hybridsim_spark.index.refresh.EXACT_IN_A_SEARCH", 1.0 if exactly else -1.0)
    shop, recalls = Catalogue(1500, words=400), []
    settings = {"content": "text", "method": "lsh", "bands": 2, "target_recall": 0.85, "task_memory": 64}
    for day in range(4 if exactly else 31):
        today = night(shop.inputs(), tmp_path / str(day), tmp_path / str(day - 1), **settings)
        notes = today.results["combined"].notes
        assert notes["recall"] >= 0.85
        assert (notes["lsh"]["passes"][0]["name"] == "refresh") == (day > 0)
        if day % 3 == 0:
            rows, true = today.rows(), today.in_full()
            floors = true.groupby("src").combined.min()
            recalls.append((rows.combined >= floors[rows.src].to_numpy() - 1e-9).sum() / len(true))
            assert notes["recall"] == pytest.approx(recalls[-1], abs=0.03)
            assert not rows.duplicated(["src", "dst"]).any()
        for _ in range(3):
            shop.drift()

    assert recalls[0] < 1
    assert min(recalls) > recalls[0] - 0.02
