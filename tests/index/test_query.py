"""A query gives the rows that a run would give the vertex."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hybridsim_spark import Index, InputError
from hybridsim_spark.index.items import Columns
from tests.index.nights import Catalogue, assert_same_rows, insist_on_refreshing, night

ALL = ("combined", "contextual", "neighbor", "content", "profile")
RULES = {"same": "lang", "different": "shop", "exclude_linked": True}
CASES = {
    "text": {"content": "text", "tables": ALL, "exclude_linked": True},
    "fields": {"content": "text=3,tags=1,links=2:shared_neighbors", "edge_weight": "weight", "tables": ALL, **RULES},
    "vectors": {"content": "vector", "direction": "out", "tables": ALL, "top_k": 10, "threshold": 0.1},
    "sets": {"content": "tags", "tables": ALL, "direction": "in"},
    "distance": {"content": "vector", "measure": "euclidean", "options": {"standardize": True}},
    "distance in a sum": {"content": "text=1:edit,vector=1:manhattan,tags=1:tanimoto"},
    "records": {"content": "price,shop", "tables": ["combined", "content"]},
    "topics": {"content": "text", "measure": "lsa", "options": {"dimensions": 5}},
}


def rows_for(table, id):
    return table[table.src == id].drop(columns="src")


@pytest.mark.parametrize("case", CASES)
def test_queries_equal_runs(case, tmp_path, monkeypatch):
    settings, shop = CASES[case], Catalogue()
    stored = night(shop.inputs(), tmp_path / "stored", **settings)
    index = Index(tmp_path / "stored")
    for table in stored.results:
        rows = stored.rows(table)
        for id in [500, *shop.some(12)]:
            assert_same_rows(index.query(id=id, rank_by=table), rows_for(rows, id))

    insist_on_refreshing(monkeypatch)
    item = shop.item() | {"text": "w1 w3 unheard of unheard", "tags": ["t1", "t2", "new"], "lang": "en"}
    weights = dict(zip([500, *shop.some(3)], [1.0, 3.0, 0.0, 2.0], strict=True))
    for neighbors in (weights, {}):
        shop.items[7] = item
        shop.edges |= {(7, id)[:: -1 if case == "sets" else 1]: weight for id, weight in neighbors.items()}
        added = night(shop.inputs(), tmp_path / str(len(neighbors)), tmp_path / "stored", **settings)
        shop.remove(7)
        content = {name: item[name] for name in index.columns.types}
        for table in added.results:
            found = index.query(content, neighbors if "edge_weight" in settings else list(neighbors), rank_by=table)
            assert len(found) > 2
            assert_same_rows(found, rows_for(added.in_full(table), 7))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexed")
    inputs = Catalogue().inputs(targets=lambda id: id % 20)
    night(inputs, folder, content="text=1,vector=1", same="lang", show="shop")
    return folder


ITEM = {"text": "w1 w2", "vector": [1, 0, 0, 0], "lang": "en"}


def test_a_list_has_only_targets_and_their_shown_columns(folder):
    found, items = Index(folder).query(ITEM, ["1010"], top_k=1000), Catalogue().items

    assert 10 < len(found) < 60
    assert all(id % 20 and items[id]["lang"] == "en" for id in found.dst)
    assert found.dst_shop.fillna("").tolist() == [items[id]["shop"] or "" for id in found.dst]
    assert Index(folder).query(ITEM | {"lang": None}).columns.tolist() == found.columns.tolist()


def test_threads_share_an_index_that_has_been_deleted(folder, tmp_path):
    asked = [(ITEM | {"text": f"w{i} new{i}"}, [1000 + 10 * i]) for i in range(16)]
    wanted = [Index(folder).query(*arguments) for arguments in asked]
    index = Index(shutil.copytree(folder, tmp_path / "copy"))
    for file in (tmp_path / "copy").rglob("*.arrow"):
        file.write_bytes(b"")  # a mapped file that NFS has lost is just as unreadable
    shutil.rmtree(tmp_path / "copy")

    with ThreadPoolExecutor(8) as pool:
        for found, rows in zip(pool.map(lambda arguments: index.query(*arguments), asked * 3), wanted * 3, strict=True):
            pd.testing.assert_frame_equal(found, rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"content": ITEM, "neighbors": [1010, 3]}, 'neighbour "3" is not in the index'),
        ({"content": ITEM, "neighbors": "1010"}, "must be a list of ids"),
        ({"content": ITEM, "neighbors": {1010: 2}}, "without edge_weight"),
        ({"id": "x"}, 'id "x" is not in the index'),
        ({"id": 1010, "content": ITEM}, "either id, or those"),
        ({}, "Give the content"),
        ({"content": "w1"}, "has 2 columns"),
        ({"content": {"text": "w1"}}, 'same "lang"'),
        ({"content": ITEM | {"txt": "w1"}}, 'Did you mean "text"'),
        ({"content": ITEM | {"text": ["w1"]}}, '"text" holds text'),
        ({"content": ITEM | {"vector": "1234"}}, '"vector" holds a list of floats'),
        ({"content": ITEM | {"vector": [1, 2]}}, "has 2 numbers, and those of the index have 4"),
        ({"content": ITEM | {"vector": [1, 2, 3, np.nan]}}, "NaN or infinite"),
        ({"content": ITEM, "top_k": 0}, "top_k is 0"),
        ({"content": ITEM, "rank_by": "profile"}, "cannot rank by profile"),
    ],
)
def test_bad_queries(folder, arguments, message):
    with pytest.raises(InputError, match=message):
        Index(folder).query(**arguments)


def flipped(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize("damage", [flipped, lambda data: data[:-9], lambda data: b"", None])
def test_damage_to_any_file_is_found(damage, folder, tmp_path):
    files = sorted(shutil.copytree(folder / "index", tmp_path / "index").iterdir())
    for file in files if damage else files[-2:]:
        whole = file.read_bytes()
        file.write_bytes(damage(whole)) if damage else file.unlink()
        with pytest.raises(InputError, match="is damaged"):
            Index(tmp_path)
        file.write_bytes(whole)
    assert len(Index(tmp_path)) == 120


def test_no_index_and_a_newer_one(tmp_path):
    with pytest.raises(InputError, match="holds no index"):
        Index(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format version 2, which is newer"):
        Index(tmp_path)


def nearness(a, b):
    return 1 / (1 + abs(a - b))


def test_code_runs_only_if_the_caller_names_it(tmp_path):
    name = f"{__name__}:nearness"
    night(Catalogue(30).inputs(), tmp_path, content="price", measure=name)

    with pytest.raises(InputError, match="code to run"):
        Index(tmp_path)
    assert Index(tmp_path, measure=name).query(100, top_k=1).content[0] == nearness(100, 19)


def test_a_measure_of_the_graph_answers_only_for_stored_ids(tmp_path):
    rows = night(Catalogue(30).inputs(), tmp_path, measure="shortest_path").rows()

    assert_same_rows(Index(tmp_path).query(id=500), rows_for(rows, 500))
    with pytest.raises(InputError, match="shortest_path has no score for a new item"):
        Index(tmp_path).query(neighbors=[500])


@pytest.mark.parametrize(
    ("kinds", "text", "values"),
    [
        ([pa.string()], "[1, 2]", ["[1, 2]"]),
        ([pa.string()], '{"c0": "a"}', ["a"]),
        ([pa.list_(pa.string())], "a, b", [["a", "b"]]),
        ([pa.list_(pa.string())], "7", [["7"]]),
        ([pa.list_(pa.int32())], "1,2", [[1, 2]]),
        ([pa.list_(pa.float64())], "[1, 0.5]", [[1, 0.5]]),
        ([pa.map_(pa.int32(), pa.float64())], '{"3": 0.5}', [[(3, 0.5)]]),
        ([pa.map_(pa.string(), pa.float64())], '{"c0": 0.5}', [[("c0", 0.5)]]),
        ([pa.int32(), pa.string()], "3,red", [3, "red"]),
        ([pa.date32(), pa.string()], '{"C0": "2030-01-31"}', [pd.Timestamp("2030-01-31").date(), None]),
    ],
)
def test_content_as_a_flag(kinds, text, values):
    types = {f"c{i}": kind for i, kind in enumerate(kinds)}
    columns = Columns(types, tuple(types), (), ())

    assert [cell[0].as_py() for cell in columns.item(columns.parsed(text)).values()] == values
