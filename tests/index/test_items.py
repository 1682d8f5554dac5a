"""A query's values are taken as they are, whatever types the index has stored."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hybridsim_spark import Index, InputError
from tests.command import hybridsim
from tests.index.nights import assert_same_rows

POINTS = [[0, 0], [1, 1], [5, 4]]


def indexed(folder, *flags, **columns):
    folder.mkdir(exist_ok=True)
    pq.write_table(pa.table({"id": [0, 1, 2], **columns}), folder / "v.parquet")
    pq.write_table(pa.table({"src": [0], "dst": [2]}), folder / "e.parquet")
    inputs = "--vertices", folder / "v.parquet", "--edges", folder / "e.parquet"
    assert hybridsim("run", *inputs, "--output", folder / "out", "--index", *flags) == 0
    return Index(folder / "out")


def gap(a, b):
    return float(np.abs(np.subtract(a, b)).sum())


SHAPES = {
    "list": (lambda kind: {"x": pa.array(POINTS, pa.list_(kind))}, lambda a, b: [a, b]),
    "columns": (
        lambda kind: {name: pa.array(values, kind) for name, values in zip("xy", np.transpose(POINTS), strict=True)},
        lambda a, b: {"x": a, "y": b},
    ),
    "map": (
        lambda kind: {"x": pa.array([{"a": a, "b": b} for a, b in POINTS], pa.map_(pa.string(), kind))},
        lambda a, b: {"a": a, "b": b},
    ),
}


@pytest.mark.parametrize("kind", [pa.int8(), pa.int64(), pa.float32()], ids=str)
@pytest.mark.parametrize(
    ("shape", "measure"),
    [
        ("list", "euclidean"),
        ("list", "cosine"),
        ("list", f"{__name__}:gap"),
        ("columns", "mixed"),
        ("columns", "manhattan"),
        ("map", "tanimoto"),
    ],
)
def test_the_stored_type_changes_no_answer(kind, shape, measure, tmp_path):
    columns, item = SHAPES[shape]
    flags = ["--content", ",".join(columns(kind)), "--measure", measure]
    flags += ["--option", "lists=vector"] * (measure == "cosine")
    own = {"measure": [measure] * (":" in measure)}
    for name, stored in {"narrow": kind, "wide": pa.float64()}.items():
        inputs = tmp_path / f"{name}.parquet"
        pq.write_table(pa.table({"id": [0, 1, 2], **columns(stored)}), inputs)
        assert hybridsim("run", "--vertices", inputs, "--output", tmp_path / name, "--index", *flags) == 0
    narrow, wide = Index(tmp_path / "narrow", **own), Index(tmp_path / "wide", **own)

    for point in [(0.9, 0.7), (300, 1), (1, 1 + 1e-8), (5, 4)]:
        for neighbors in ([], [0, 2]):
            found, wanted = (index.query(item(*point), neighbors) for index in (narrow, wide))
            pd.testing.assert_frame_equal(found, wanted, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(("shape", "content"), [("list", "x"), ("columns", "x,y")])
def test_the_command_keeps_fractions(shape, content, tmp_path, capsys):
    indexed(tmp_path, "--content", content, "--measure", "euclidean", **SHAPES[shape][0](pa.int64()))
    capsys.readouterr()

    assert hybridsim("query", tmp_path / "out", "--content", "0.9,0.9", "--rank-by", "content", "--json") == 0
    first = json.loads(capsys.readouterr().out)[0]
    assert (first["dst"], first["content"]) == (1, pytest.approx(0.02**0.5))


@pytest.mark.parametrize(
    ("stored", "equal", "other"),
    [
        (pa.array([2020.0, 2020.0, 7]), [2020, "2020", np.int16(2020), Decimal("2020.00")], 2020.5),
        (pa.array([2020, 2020, 7], pa.int16()), [2020.0, "2020.0", np.float32(2020)], 2020.5),
        (pa.array([1, 1, 7], pa.int8()), [1.0], 257),
        (pa.array([0.0, 0.0, 7]), [-0.0, 0], 1e-300),
        (pa.array([0.1, 0.1, 7], pa.float32()), [0.1, np.float32(0.1), float(np.float32(0.1))], 0.1000000001),
        (pa.array([Decimal("1.10"), Decimal("1.10"), Decimal(7)]), [1.1, "1.1"], 1.104),
        (pa.array(["2020", "2020", "new"]), [2020, 2020.0, "2020"], "02020"),
        (pa.array([2**60 + 1, 2**60 + 1, 2**60]), [2**60 + 1, str(2**60 + 1)], 2**60 + 2),
    ],
)
def test_same_goes_by_value(stored, equal, other, tmp_path, caplog):
    index = indexed(tmp_path, "--content", "x", "--same", "key", x=["red fox", "fox", "a dog"], key=stored)

    for value in equal:
        assert sorted(index.query({"x": "fox", "key": value}, rank_by="content").dst) == [0, 1]
    assert index.query({"x": "fox", "key": other}).empty
    assert "pair rules" in caplog.text


def test_marks_for_missing_are_null(tmp_path):
    day = datetime.date(2030, 1, 31)
    columns = {"x": ["a b", "a", None], "n": [1, None, 3], "day": [day, None, day], "tags": [["t"], None, ["u"]]}
    index = indexed(tmp_path, "--content", "x=1,n=1,day=1,tags=1", **columns)
    row = {name: values[0] for name, values in columns.items()}

    for name in row:
        for mark in (np.nan, pd.NA, pd.NaT, np.float32("nan"), np.datetime64("NaT")):
            assert_same_rows(index.query(row | {name: mark}), index.query(row | {name: None}))
    assert_same_rows(index.query(row | {"tags": ["t", pd.NA], "day": pd.Timestamp(day)}), index.query(row))
    with pytest.raises(InputError, match=r'"day" holds .*date32.* but the query has Timestamp'):
        index.query(row | {"day": pd.Timestamp("2030-01-31 18:00")})
    with pytest.raises(InputError, match=r"but the query has 'many'. Give a number"):
        index.query(row | {"n": "many"})


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_a_time_may_be_text(zone, tmp_path):
    times = pa.array([datetime.datetime(2030, 1, day) for day in (1, 2, 9)], pa.timestamp("us", zone))
    index = indexed(tmp_path, "--content", "at", at=times)

    for text in ("2030-01-02", "2030-01-02 00:00:00"):
        assert_same_rows(index.query(text), index.query(times[1].as_py()))


def test_a_number_is_no_text_to_compare(tmp_path):
    with pytest.raises(InputError, match="holds text in the index, but the query has 1234"):
        indexed(tmp_path, "--content", "x", x=["01234", "01234", "7"]).query(1234)


def test_a_fraction_is_no_integer_token(tmp_path):
    index = indexed(tmp_path, "--content", "x", "--measure", "jaccard", x=[[1, 2], [2], [3]])

    assert index.query([1.0, 2.0], rank_by="content").content.tolist() == [1, 0.5]
    with pytest.raises(InputError, match="not whole"):
        index.query([1.5, 2])
