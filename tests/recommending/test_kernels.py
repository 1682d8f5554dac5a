import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier

from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.trees import MOST_LEAVES, summed_leaves
from hybridsim_spark.kernels.walks import values_at
from hybridsim_spark.recommending.model import as_trees
from hybridsim_spark.recommending.walks import product


def small_integers(random, shape, density):
    """So that many sums tie. The first row is empty."""
    dense = random.integers(1, 4, shape) * (random.random(shape) < density)
    dense[0] = 0
    return sparse.csr_array(dense.astype(float))


@pytest.mark.parametrize("keep", [1, 7, 60, 1000])
def test_a_product_keeps_the_greatest_values_that_are_not_excluded(keep):
    random = np.random.default_rng(keep)
    left, right, excluded = (small_integers(random, shape, 0.15) for shape in [(40, 50), (50, 300), (40, 300)])
    whole = (left @ right).toarray() * (excluded.toarray() == 0)

    bounds, columns, values = product(SparseRows.of(left), SparseRows.of(right), keep, SparseRows.of(excluded))

    found = sparse.csr_array((values, columns, bounds), whole.shape).toarray()
    assert ((found == whole) | (found == 0)).all()
    assert (np.sort(found)[:, -keep:] == np.sort(whole)[:, -keep:]).all()
    assert (np.diff(bounds) == np.minimum(keep, (whole > 0).sum(axis=1))).all()


def test_values_are_read_at_the_wanted_entries():
    random = np.random.default_rng(0)
    matrix, wanted = small_integers(random, (30, 900), 0.4), small_integers(random, (30, 900), 0.1)

    assert (values_at(SparseRows.of(matrix), SparseRows.of(wanted)) == matrix.toarray()[wanted.nonzero()]).all()


@pytest.mark.parametrize("least_in_leaf", [2, 2000])
def test_the_kernel_gives_the_log_odds_of_scikit_learn(least_in_leaf):
    """This fails if scikit-learn changes how it keeps its trees. The second case has trees of one leaf."""
    random = np.random.default_rng(0)
    features = random.standard_normal((3001, 5)).astype(np.float32)
    features[:, 0] = 1 + np.finfo(np.float32).eps * random.integers(6, size=3001)  # no float32 lies between these
    labels = (features[:, 0] > np.median(features[:, 0])) ^ (features[:, 1] * features[:, 2] > 0.3)
    settings = {"max_iter": 10, "max_leaf_nodes": MOST_LEAVES, "min_samples_leaf": least_in_leaf}
    classifier = HistGradientBoostingClassifier(**settings).fit(features, labels)

    found = summed_leaves(as_trees(classifier), features.T.copy())

    assert found == pytest.approx(classifier.decision_function(features), abs=1e-12)
