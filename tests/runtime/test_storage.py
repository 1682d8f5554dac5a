import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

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
