import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse import csgraph

from hybridsim_spark.core.arrays import frozen
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.kernels.traversal import hops


@given(st.integers(1, 150), st.floats(0, 3), st.sampled_from([1, 7, WIDTH]), st.integers(0, 99))
def test_hops_are_those_of_dijkstra(size, degree, count, seed):
    random = np.random.default_rng(seed)
    links = random.random((size, size)) < degree / size / 2
    links, starts = sparse.csr_array(1.0 * (links | links.T)), random.integers(size, size=count)

    found = hops(SparseRows.of(links), frozen(starts, np.int32), np.inf)

    np.testing.assert_array_equal(found, csgraph.dijkstra(links, indices=starts))
