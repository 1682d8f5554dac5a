"""Resuming within a stage, on both runners, and the records that it takes."""

import pickle
import time
from collections import Counter
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybridsim_spark.measures.custom import Pickled
from hybridsim_spark.runtime import records
from hybridsim_spark.runtime.checkpoints import LONG_TASK_SECONDS
from hybridsim_spark.runtime.embedded import EmbeddedRunner
from hybridsim_spark.runtime.records import NotPlainError, as_record, from_record
from hybridsim_spark.runtime.spark.runner import SparkRunner
from hybridsim_spark.runtime.storage import Part, StoredTable

VALUES = pa.schema({"value": pa.int64()})
KEYS = st.one_of(st.none(), st.integers(), st.text(), st.binary(), st.dates(date(1900, 1, 1)))
PLAIN = st.recursive(
    KEYS | st.floats(allow_nan=False) | st.builds(range, st.integers(0, 9)) | st.builds(Part, st.text(), KEYS, KEYS),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner) | st.sets(KEYS),
    max_leaves=8,
)


@given(PLAIN)
def test_a_record_gives_its_value_back(value):
    assert repr(from_record(as_record(value))) == repr(value) or from_record(as_record(value)) == value


def test_arrays_and_cells_keep_their_types():
    values = [np.float32(0.1), np.eye(2, dtype=np.int8), pa.array(["a", None])[1:], Counter(a=2), Decimal("1.50")]
    values += [datetime(2020, 1, 1, 1, 1, 1, 1), StoredTable.of([Part("a", 1, 2, 3)]), float("inf")]

    assert repr([str(own) for own in from_record(as_record(values))]) == repr([str(own) for own in values])
    assert list(map(type, from_record(as_record(values)))) == list(map(type, values))


@given(st.data())
def test_a_damaged_record_is_refused_or_still_right(data):
    value = {"parts": [Part("a", 1, 2)], "sums": list(np.arange(5))}
    record = bytearray(as_record(value))
    record[data.draw(st.integers(0, len(record) - 1))] ^= data.draw(st.integers(1, 255))

    try:
        assert from_record(bytes(record)) == value
    except NotPlainError:
        assert record != as_record(value)


@pytest.mark.parametrize("value", [Pickled("own", b""), pytest.ExceptionInfo.for_later()], ids=["ours", "another's"])
def test_no_record_makes_an_object_that_could_run_code(value, monkeypatch):
    with monkeypatch.context() as forger:
        forger.setattr(records, "_field_names", lambda _: list(vars(value)))
        forged = as_record(value)

    for record in (forged, pickle.dumps([1])):
        with pytest.raises(NotPlainError):
            from_record(record)


@pytest.mark.parametrize("engine", ["embedded", "spark"])
@pytest.mark.parametrize(("fails", "again"), [("double 2", {"double 2"}), ("total 1", set())])
def test_the_finished_tasks_of_shuffles_are_not_run_again(engine, fails, again, request, tmp_path):
    def attempt(failing):
        calls = tmp_path / f"calls {failing}"
        calls.mkdir()

        def work(name):
            (calls / name).touch()
            time.sleep(LONG_TASK_SECONDS * (1.1 + 2 * (name == failing)))
            if name == failing:
                raise ConnectionError

        def spread(item):
            work(f"spread {item}")
            yield pa.record_batch({"key": [0, 1, 2], "value": [item + 1] * 3})

        def double(item, batches):
            work(f"double {item}")
            return (pa.record_batch({"key": [item % 2], "value": [2 * own[0][0].as_py()]}) for own in _rows(batches))

        def total(item, batches):
            work(f"total {item}")
            return sum(own[0][0].as_py() for own in _rows(batches))

        def _rows(batches):
            return (batch[row : row + 1] for batch in batches for row in range(len(batch)))

        spark = engine == "spark" and request.getfixturevalue("spark")
        with SparkRunner(spark) if spark else EmbeddedRunner(2**20, cores=2) as runner:
            runner.work_dir, runner.keeps_files = str(tmp_path / "work"), True
            runner.resume("the same job")
            runner.map("store", lambda _: Part.write(pa.record_batch({"value": [1]})), [None])
            runner.expect(1e6)
            first = runner.shuffle("spread", spread, range(2), VALUES)
            second = runner.shuffle("double", double, range(3), VALUES, rows=[first])
            return runner.map("total", total, range(2), rows=[second]), {file.name for file in calls.iterdir()}

    with pytest.raises(Exception, match=r"ConnectionError|^$"):
        attempt(fails)
    totals, called = attempt(None)

    assert totals == [12, 6]
    assert called == again | {"total 1"} | ({"total 0"} if again else set())
