import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from hybridsim_spark.index.digests import digests

COLUMNS = [
    pa.array([None, "", "a", "a\0", "A"]),
    pa.array([None, 0.0, 1.0, float("nan"), 1 + 1e-15]),
    pa.array([None, False, True]),
    pa.array([None, Decimal("0.0"), Decimal("0.1")]),
    pa.array([None, datetime.date(1970, 1, 1), datetime.date(2030, 1, 1)]),
    pa.array([None, [], [None], [0], [0, 0], [0, 1], [1, 0]]),
    pa.array([[["a"], []], [[], ["a"]], [["a"]], [["a", "b"]], [["a"], ["b"]]]),
    pa.array([None, [], [("a", 1), ("b", 2)], [("a", 2), ("b", 1)]], pa.map_(pa.string(), pa.int32())),
    pa.array([None, {"x": None, "y": None}, {"x": 1, "y": 2}, {"x": 2, "y": 1}]),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_a_digest_depends_on_its_value_and_on_nothing_else(column):
    whole = digests([column], len(column)).tolist()

    assert len(set(whole)) == len(column)
    assert [digests([column[row : row + 1]], 1)[0] for row in range(len(column))] == whole


def test_a_value_that_moves_to_another_column_is_a_change():
    first, second = digests([pa.array(["a", None]), pa.array([None, "a"])], 2)
    assert first != second
