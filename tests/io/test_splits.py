"""Text that is read in splits gives what one reader from start to end would."""

import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hybridsim_spark import InputError
from hybridsim_spark.io import splits
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.runtime.embedded import EmbeddedRunner

CELLS = ["1", "2.5", "3.10", "3.9", "007", "", "NA", "a b", "é", 'say "hi"', "a\n9,b", "[1, 2]", "2020-01-01", "1,5"]


def read(path, split_bytes, runner=None):
    with pytest.MonkeyPatch.context() as patch, runner or EmbeddedRunner(2**20, cores=2) as opened:
        patch.setattr(splits, "SPLIT_BYTES", split_bytes)
        try:
            table = Reader(opened).read(str(path), Wanted("vertices", ("id",), ("x",)), {"x": False})
        except InputError as error:
            return str(error)
        rows = opened.collect(table)
        rows = rows.toPandas().to_dict("records") if runner else rows.to_pylist()
        return table.schema.types, sorted(rows, key=lambda row: int(row["id"]))


def as_csv(cells, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([("id", "x"), *enumerate(cells)])
    return text.getvalue()


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(CELLS), min_size=2, max_size=3), st.sampled_from(["\n", "\r\n"]), st.integers(60, 90))
def test_columns_that_change_on_the_way(tmp_path, kinds, newline, split_bytes):
    cells = [kind for kind in kinds for _ in range(20)]
    (tmp_path / "v.csv").write_bytes(as_csv(cells, lineterminator=newline).encode("utf-8-sig"))

    assert read(tmp_path / "v.csv", split_bytes) == read(tmp_path / "v.csv", 2**20)


@pytest.mark.parametrize("engine", ["embedded", "spark"])
@pytest.mark.parametrize("name", ["v.csv", "v.jsonl"])
def test_a_regular_file_is_not_left_to_the_driver(name, engine, tmp_path, request):
    cells = [f'wörd {number},\n"{"b" * number}"\n.' for number in range(40)]
    lines = "".join(json.dumps({"id": str(id), "x": x}) + "\n" for id, x in enumerate(cells))
    (tmp_path / name).write_text(as_csv(cells) if name == "v.csv" else lines)
    runner = None
    if engine == "spark":
        from hybridsim_spark.runtime.spark.runner import SparkRunner

        runner = SparkRunner(request.getfixturevalue("spark"))

    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(type(runner or EmbeddedRunner(1)), "load")
        _, rows = read(tmp_path / name, 400, runner)

    assert rows == [{"id": str(id), "x": x} for id, x in enumerate(cells)]
