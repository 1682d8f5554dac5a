import numpy as np
import pytest
from scipy import sparse

from hybridsim_spark.kernels import buckets
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.kernels.leaders import Leaders
from hybridsim_spark.kernels.quantized import Quantized
from hybridsim_spark.scoring.rules import Rules, Sample
from tests.oracle import unit

SIZE, DEPTH = 203, 5


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("floor", [-np.inf, -9.0])
def test_each_source_keeps_its_nearest_among_those_that_the_rules_allow(marked, floor):
    random = np.random.default_rng(0)
    points = random.standard_normal((SIZE, 18), np.float32)
    rules = Rules.everyone(SIZE).with_sources(Sample(0, 0.7), 0.7).with_targets(Sample(1, 0.7), 0.7)
    roles, marks = rules.roles(np.arange(SIZE)), 1 + np.arange(SIZE)[:, None] % (3 if marked else SIZE)
    marks.flags.writeable = False
    roles, leaders = roles._replace(marks=marks) if marked else roles, Leaders.empty(SIZE, DEPTH, floor)
    rows = Quantized.of(points, gaps=True)

    buckets.compare_dense(rows, rows.panels(WIDTH), roles, 0, SIZE, 0.0, leaders)

    src, dst, values = leaders.entries()
    true = -np.square(points[:, None] - points).sum(axis=2) / 2
    true[~np.outer(roles.is_source, roles.is_target) | (marks == marks.T)] = -np.inf
    np.testing.assert_allclose(values, true[src, dst], atol=0.2)
    assert values.min() > floor - 0.05
    for row, best in enumerate(-np.sort(-true)[:, :DEPTH]):
        sure = best[best > floor + 0.2]
        np.testing.assert_allclose(values[src == row][: len(sure)], sure, atol=0.2)


def test_rounded_sketches_keep_their_products_within_16_bits():
    random = np.random.default_rng(0)
    rows = unit(np.vstack([random.standard_normal((50, 64)), np.ones(64), np.eye(64)[:1]]))
    sketches = SparseRows.of(sparse.csr_array(rows))

    codes, scales = buckets.as_codes(sketches)

    rounded = sparse.csr_array((codes.values.astype(int), codes.columns, codes.bounds)).toarray()
    assert abs(rounded).max() == 127
    assert abs(rounded @ rounded.T).max() < 2**15
    np.testing.assert_allclose(rounded @ rounded.T * np.outer(scales, scales), rows @ rows.T, atol=0.02)
