"""One table gives one result, whichever program saved it and in whichever format."""

import csv
import json
import logging
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import orc

from hybridsim_spark import Index, InputError, classify, hybrid_similarity
from tests.command import hybridsim


def rows_of(table):
    return [table.column_names, *(list(row.values()) for row in table.to_pylist())]


def as_r(table, path):
    """As write.csv does: with row numbers, every text in quotes, and a bare NA."""

    def cell(value):
        if isinstance(value, str):
            return '"' + value.replace('"', '""') + '"'
        return "NA" if value is None else str(value).upper().removesuffix(".0")

    lines = (",".join(map(cell, [str(number or ""), *row])) for number, row in enumerate(rows_of(table)))
    path.write_text("\n".join(lines) + "\n")


def as_spark_csv(table, path):
    with path.open("w") as file:
        rows = ([str(cell).lower() if isinstance(cell, bool) else cell for cell in row] for row in rows_of(table))
        csv.writer(file, doublequote=False, escapechar="\\").writerows(rows)


def as_spark_json(table, path):
    rows = ({name: value for name, value in row.items() if value is not None} for row in table.to_pylist())
    path.write_text("\n".join(map(json.dumps, rows)))


def as_sheet(table, path):
    book = openpyxl.Workbook()
    for row in rows_of(table):
        book.active.append(row)
    book.save(path)


WRITERS = {
    "pandas.csv": lambda table, path: table.to_pandas().to_csv(path),
    "pandas.tsv": lambda table, path: table.to_pandas().to_csv(path, sep="\t", index=False),
    "pandas.json": lambda table, path: table.to_pandas().to_json(path, orient="records"),
    "pandas.parquet": lambda table, path: table.to_pandas().to_parquet(path, index=True),
    "r.csv": as_r,
    "spark.csv": as_spark_csv,
    "spark.jsonl": as_spark_json,
    "spark.orc": orc.write_table,
    "delta": lambda table, path: write_deltalake(path, table),
    "sheet.xlsx": as_sheet,
}
SIZE = 6
IDS = [range(SIZE), ["id", "to", "from", "cat", "dog", "NA"], ["007", "7", "07", "7.0", "1e3", "1000"]]
# The first two of each are always there. A CSV file cannot tell the text 3.9 alone from the number.
VALUES = [
    ["01234", "1234", "01235", None],
    ["3.1", "3.10", "3.9", None],
    [2020, 2021, 1999, None],
    [0.0, 2.5, -0.0, None],
    [True, False, None],
    ["US", "NA", "None", "null", None],
    ["id", "to", "from", "a, b", None],
]


@st.composite
def graphs(draw):
    ids = list(draw(st.sampled_from(IDS)))

    def column():
        pool = draw(st.sampled_from(VALUES))
        return draw(st.permutations(pool[:2] * 2 + draw(st.lists(st.sampled_from(pool), min_size=2, max_size=2))))

    pairs = draw(st.lists(st.permutations(ids).map(lambda ids: ids[:2]), min_size=1, max_size=6))
    ends = draw(st.sampled_from([("src", "dst"), ("citing", "cited")]))
    edges = pa.table(list(map(pa.array, zip(*pairs, strict=True))), names=list(ends))
    return pa.table({"id": ids, "x": column(), "group": column()}), edges


def saved(folder, name, *tables):
    paths = [Path(folder, f"{place}-{name}") for place in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        WRITERS[name](table, path)
    return paths


def scores(*tables, **keywords):
    """By the ids as text, which is what a CSV file's ids stay."""
    rows = hybrid_similarity(*tables, top_k=SIZE, engine="embedded", **keywords).toArrow().to_pylist()
    return {(str(row["src"]), str(row["dst"])): (row["combined"], row.get("dst_group")) for row in rows}


@settings(max_examples=10)
@given(graphs(), st.sampled_from(["same", "different"]))
def test_a_saved_table_gives_the_result_from_memory(graph, rule):
    keywords = {"content": "x", "show": "group", rule: "group"}
    expected = scores(*graph, **keywords)
    for name in WRITERS:
        with TemporaryDirectory() as folder:
            try:
                found = scores(*saved(folder, name, *graph), **keywords)
            except InputError as error:
                found = str(error)
        if isinstance(found, str):
            assert re.search('column "x".* could be a version|could be the header with from and to', found), name
        else:
            assert found == expected, name


@settings(max_examples=10)
@given(graphs().filter(lambda graph: "3.10" not in graph[0]["x"].to_pylist()), st.sampled_from(list(WRITERS)))
def test_a_query_for_a_stored_row_gives_its_list(graph, name):
    vertices = graph[0]
    with TemporaryDirectory() as folder:
        (path,) = saved(folder, name, vertices)
        flags = ["--vertices", path, "--content", "x", "--same", "group", "--engine", "embedded"]
        assert hybridsim("run", *flags, "--index", "--output", f"{folder}/out") == 0
        index = Index(f"{folder}/out")
        for row in vertices.to_pandas().to_dict("records"):
            id = row.pop("id")
            stored, new = index.query(id=id), index.query(row)
            new = new[new.dst.astype(str) != str(id)]
            assert (list(new.dst), list(new.content)) == (list(stored.dst), list(stored.content))


@pytest.fixture
def file(tmp_path):
    def write(text, name="f.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "cells", [["2020", "2020.0", "2021"], ["0.0", "-0.0", "1"], ["1e+05", "100000", "NA"], ["01", "01", "1"]]
)
def test_same_and_different_compare_values(file, cells):
    path = file("id,x,y\n" + "".join(f"{id},a,{cell}\n" for id, cell in enumerate(cells)))

    assert set(scores(path, content="x", measure="jaccard", same="y")) == {("0", "1"), ("1", "0")}
    assert not {("0", "1"), ("1", "0")} & set(scores(path, content="x", measure="jaccard", different="y"))


def test_a_leading_zero_marks_a_code(file):
    found = scores(file("id,zip\n1,01234\n2,01235\n3,01234\n4,99999\n"), content="zip")

    assert found == scores(pa.table({"id": [1, 2, 3, 4], "zip": ["01234", "01235", "01234", "99999"]}), content="zip")
    assert found.get(("1", "2"), (0,))[0] == 0


@pytest.mark.parametrize("name", ["pandas.json", "spark.jsonl", "pandas.csv", "r.csv", "sheet.xlsx"])
def test_a_condition_tells_versions_apart(tmp_path, name):
    edges = pa.table({"src": [1, 1], "dst": [2, 3], "ver": ["3.1", "3.10"], "live": [True, True]})
    vertices = pa.table({"id": [1, 2, 3], "x": ["a", "a b", "a c d"]})

    found = scores(vertices, *saved(tmp_path, name, edges), content="x", edge_where="ver = '3.10' AND live")

    assert found == scores(vertices, edges[1:], content="x")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("1 1 NA 2 2 NA", [1, 2]),
        ("1 1 \\N 2 2 NULL", [1, 2]),
        ("01 01 NA 1 1 NA", ["01", "1"]),
        ("TRUE TRUE NA FALSE FALSE NA", [True, False]),
        ('"EU" "EU" NA "NA" "NA" NA', ["EU", "NA"]),
        ("EU EU \\N US US \\N", ["EU", "US"]),
    ],
)
def test_a_mark_for_missing_is_no_class(file, caplog, cells, labels):
    rows = (f"{id},{'ab'[id // 3]},{cell}\n" for id, cell in enumerate(cells.split()))

    found = classify(file("id,x,y\n" + "".join(rows)), content="x", label="y", engine="embedded").toArrow()

    assert dict(zip(found["id"].to_pylist(), found["label"].to_pylist(), strict=True)) == {
        "2": labels[0],
        "5": labels[1],
    }
    assert "is read as text" not in caplog.text


def test_a_mark_that_could_be_a_label_is_kept_and_named(file, caplog):
    with caplog.at_level(logging.WARNING):
        found = classify(file("id,x,y\n1,a,EU\n2,b,NA\n3,b,\n"), content="x", label="y", engine="embedded")

    assert found.toArrow()["label"].to_pylist() == ["NA"]
    assert 'In the column "y"' in caplog.text
    assert '"NA" is read as text' in caplog.text


@pytest.mark.parametrize("own", ["{}.0", "{}.00", "{}"])
@pytest.mark.parametrize("other", ["{}.0", "{}"])
def test_ids_match_with_or_without_a_point(file, own, other):
    vertices = file("id,x\n" + "".join(f"{own.format(id)},a {id}\n" for id in (1, 2, 3)))
    one, two = other.format(1), other.format(2)
    edges, listed = file(f"{one},{two}\n", "e.csv"), file(f"{one}\n", "s.csv")

    by_sides = scores(vertices, edges, content="x", sources=listed, targets=[2])

    assert list(by_sides) == [(own.format(1), own.format(2))]
    assert by_sides != scores(vertices, content="x", sources=[1.0], targets=[two])
    paired = hybrid_similarity(vertices, edges, content="x", pairs=edges, engine="embedded").toArrow()
    assert paired["src"].to_pylist() == [own.format(1)]


def test_row_numbers_in_memory_and_in_parquet_are_no_ends(tmp_path):
    vertices, edges = pa.table({"id": [0, 1, 2], "x": ["a", "a b", "b"]}), pd.DataFrame({"a": [2], "b": [1]})
    edges.to_csv(tmp_path / "e.csv")
    pq.write_table(pa.Table.from_pandas(edges, preserve_index=True), tmp_path / "e.parquet")

    for given_edges in (pd.read_csv(tmp_path / "e.csv"), tmp_path / "e.parquet"):
        assert scores(vertices, given_edges, content="x") == scores(vertices, [(2, 1)], content="x")
