import errno
import io
import shutil
import time

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybridsim_spark.runtime.locations import LocalPath, concurrently
from hybridsim_spark.runtime.storage import Part, Scope, StoredTable

SCHEMA = pa.schema({"numbers": pa.list_(pa.float32()), "holes": pa.list_(pa.int64()), "text": pa.string()})
ROW = st.fixed_dictionaries(
    {
        "numbers": st.lists(st.sampled_from([0.5, -2.0]), max_size=40),
        "holes": st.none() | st.lists(st.none() | st.integers(0, 9), max_size=3),
        "text": st.none() | st.text(max_size=3),
    }
)


@given(st.lists(st.lists(ROW, max_size=6), min_size=1, max_size=4).filter(any), st.data())
def test_rows_come_back_in_the_order_asked_for(tmp_path_factory, parts, data):
    rows = [row for part in parts for row in part]
    chosen = np.array(data.draw(st.lists(st.integers(0, len(rows) - 1))), np.int32)

    with Scope(tmp_path_factory.getbasetemp()).entered():
        table = StoredTable.of(Part.write(pa.RecordBatch.from_pylist(part, SCHEMA)) for part in parts)

        assert table.take(chosen).to_pylist() == [rows[i] for i in chosen]
        assert table.slice(range(1, len(rows))).to_pylist() == rows[1:]
        assert list(table.lengths(chosen, "numbers")) == [len(rows[i]["numbers"]) for i in chosen]


def test_an_error_on_closing_a_file_fails_its_task(tmp_path, monkeypatch):
    """NFS and FUSE report a full quota only then."""

    class OverQuota(io.FileIO):
        def close(self):
            super().close()
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(pa, "OSFile", OverQuota)

    with Scope(tmp_path).entered(), pytest.raises(OSError, match="quota"):
        Part.write(pa.record_batch({"value": [1]}))


def test_tasks_of_one_machine_fetch_a_part_once_and_only_if_they_read_it(tmp_path):
    fetched = []

    class Store(LocalPath):
        def __truediv__(self, name):
            return Store(self.path / name)

        def fetch(self, folder):
            fetched.append(self.name)
            time.sleep(0.05)
            return shutil.copyfile(self.path, folder / "copy")

    def on_machine(name, work):
        (tmp_path / name).mkdir(exist_ok=True)
        with Scope(tmp_path / name, store=Store(tmp_path / "store")).entered():
            return work()

    table = on_machine("first", lambda: StoredTable.of(Part.write(pa.record_batch({"x": [x]})) for x in range(4)))

    def read():
        return table.values(np.array([2, 0]), "x").tolist()

    assert concurrently(lambda name: on_machine(name, read), ["first", "second"] * 4) == [[2, 0]] * 8
    assert sorted(fetched) == sorted(part.name for part in table.parts[::2])
