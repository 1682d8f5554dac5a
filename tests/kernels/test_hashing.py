import pytest

from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.hashing import min_hash_keys


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("shared", [10, 30, 45])
def test_bands_agree_as_often_as_the_theory_says(rows, shared):
    sets = SparseRows.build([0, 50, 100], [*range(50), *range(50 - shared, 100 - shared)])

    keys = min_hash_keys(sets, 4000, rows, seed=1)

    assert (keys[0] == keys[1]).mean() == pytest.approx((shared / (100 - shared)) ** rows, abs=0.03)
