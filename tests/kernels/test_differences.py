import numpy as np
import pytest

from hybridsim_spark.kernels import differences
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.kernels.tiling import Tiling


@pytest.mark.parametrize(("cutoff", "all_computed"), [(0.6, False), (-1, True)])
def test_a_value_is_true_or_it_and_the_true_one_are_below_both_cutoffs(cutoff, all_computed):
    random = np.random.default_rng(0)
    large, small = (random.standard_normal((1300, 16), np.float32) * scale for scale in (0.2, 0.05))
    cutoffs = np.append(cutoff + random.random(1300, np.float32) / 10, np.full(WIDTH, np.inf, np.float32))
    side, tiling = differences.Side(large, small, cutoffs), Tiling(1300, 1300, 8 * WIDTH)
    found = np.empty((1300, 1300))

    for (queries, targets), strip in zip(tiling.strips(), differences.strips(side, side, tiling), strict=True):
        found[targets, queries] = strip[:, : queries.stop - queries.start]

    true, least = large @ large.T - small @ small.T, np.minimum.outer(cutoffs[:1300], cutoffs[:1300])
    right = np.isclose(found, true, atol=1e-5)
    assert (right | (np.maximum(found, true) < least)).all()
    assert right.all() == all_computed
