from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from hybridsim_spark.core.arrays import frozen
from hybridsim_spark.kernels import overlap, products
from hybridsim_spark.kernels.averaging import blended_strips
from hybridsim_spark.kernels.bags import Bags, SparseRows
from hybridsim_spark.kernels.tiling import STRIP_ROWS, Tiling
from hybridsim_spark.measures.distances import lp_distance
from hybridsim_spark.measures.products import SetRatio, SparseProduct, WeightedRatio
from hybridsim_spark.measures.scorer import Neighborhoods, Space
from tests.measures.formulas import counts, tanimoto
from tests.oracle import cosines, jaccard, pairwise, unit

DOCUMENTS = st.lists(st.lists(st.integers(0, 14), max_size=10), min_size=1, max_size=80).filter(any)
KINDS = st.sampled_from(["jaccard", "tanimoto", "cosine"])


def case(documents, kind):
    """Return the scorer, the packed documents and their true scores."""
    rows = counts(documents)
    bags = Bags.of(sparse.csr_array(unit(rows) if kind == "cosine" else rows))
    space = Space("sets" if kind == "jaccard" else "tokens", bags.width, 10)
    if kind == "cosine":
        return SparseProduct(space, signed=False, longest=10), bags, cosines(rows)
    if kind == "tanimoto":
        return WeightedRatio(space), bags, pairwise(tanimoto, rows)
    return SetRatio(space), Bags(SparseRows.build(*bags.rows[:2]), bags.width), pairwise(jaccard, documents)


def random_shares(size, seed):
    weights = np.random.default_rng(seed).random((size, size)) * (np.random.default_rng(seed).random((size, 1)) < 0.9)
    weights = np.where(weights > 0.6, weights, 0) + np.eye(size)
    return sparse.csr_array(weights / weights.sum(axis=1, keepdims=True))


def assembled(tiling, strips):
    found = np.full((tiling.queries, tiling.targets), np.nan)
    for (queries, targets), values in zip(tiling.strips(), strips, strict=True):
        found[queries, targets] = values[:, : queries.stop - queries.start].T
    return found


@given(DOCUMENTS, KINDS, st.integers(0, 99))
def test_all_pairs_and_listed_pairs(documents, kind, seed):
    (scorer, bags, scores), shares = case(documents, kind), random_shares(len(documents), seed)
    src, dst = np.random.default_rng(seed).integers(len(documents), size=(2, 200), dtype=np.int32)
    dst.sort()

    own, means = scorer.pair_means(bags, frozen(src), Neighborhoods(bags, shares), frozen(dst))

    np.testing.assert_allclose([own, means], [scores[src, dst], (scores @ shares.T)[src, dst]], atol=1e-12)
    np.testing.assert_allclose(scorer.matrix(bags[src], bags), scores[src], atol=1e-12)


@pytest.mark.parametrize("common", [0, 0.3, 1])
@given(DOCUMENTS, st.sampled_from(["jaccard", "cosine"]), st.floats(0, 1), st.integers(0, 99))
def test_a_sweep_in_16_bits_is_a_tight_upper_bound(common, documents, kind, weight, seed):
    (scorer, bags, scores), shares = case(documents, kind), random_shares(len(documents), seed)
    tiling = Tiling(len(bags), len(bags))

    with patch.object(products, "COMMON", common):
        strips = scorer.strips(bags, bags, tiling, np.float32)
        found = assembled(
            tiling, blended_strips(strips, tiling, SparseRows.of(shares), weight, 1 - weight, np.float32, True)
        )

    (relative, absolute), exact = scorer.float32_error, weight * scores + (1 - weight) * scores @ shares.T
    assert (found * (1 + relative) + absolute >= exact - 1e-14).all()
    assert (found <= exact + 2e-4).all()


@pytest.mark.parametrize(("dense", "p"), [(True, 2), (False, 2), (False, 1)])
@given(st.sampled_from([0, 1e3, 1e9]), st.sampled_from([1e-120, 1, 1e120]), st.integers(0, 99))
def test_distances_from_what_rows_share_keep_their_digits(dense, p, offset, scale, seed):
    random = np.random.default_rng(seed)
    rows = (offset + random.standard_normal((70, 20))) * (random.random((70, 20)) < 0.9)
    rows = scale * np.vstack([rows, rows[:5], rows[:5] * (1 + 1e-9), np.zeros((2, 20))])
    scorer = lp_distance(p, Space("points" if dense else "tokens", 20, 20))
    content, tiling = frozen(rows) if dense else Bags.of(sparse.csr_array(rows)), Tiling(len(rows), len(rows))

    for found in (
        scorer.matrix(content, content),
        assembled(tiling, scorer.strips(content, content, tiling, np.float64)),
    ):
        np.testing.assert_allclose(found, cdist(rows, rows, "minkowski", p=p), rtol=1e-10)


@pytest.mark.parametrize("triangle", [False, True])
def test_the_inverted_index_is_followed_from_strip_to_strip(triangle):
    size = 2 * STRIP_ROWS + 100
    rows = sparse.csr_array(unit(counts((np.random.default_rng(0).zipf(1.2, (size, 6)) % 900).tolist())))
    tiling = Tiling(size, size, triangle=triangle)

    found = assembled(tiling, products.strips(rows, rows, tiling, np.float64))

    kept = np.triu if triangle else np.asarray
    np.testing.assert_allclose(kept(found), kept((rows @ rows.T).toarray()), atol=1e-12)


@pytest.mark.parametrize("shared", [255, 256, 300, 100_000, 2 * overlap.TABLE_LINES])
def test_no_counter_overflows(shared):
    bags = Bags(SparseRows.build(np.cumsum([0, shared, shared + 7, 1]), np.r_[:shared, : shared + 7, 0]), shared + 7)
    scorer, expected = SetRatio(Space("sets", bags.width, shared)), shared / (shared + 7)
    around, (first, second) = Neighborhoods(bags, sparse.csr_array(np.eye(3)[[1, 0, 2]])), frozen([[0], [1]], np.int32)

    assert scorer.matrix(bags, bags)[0, 1] == expected
    assert scorer.pair_means(bags, first, around, second).ravel().tolist() == [expected, 1]
    assert next(scorer.strips(bags, bags, Tiling(3, 3), np.float32))[1, 0] == pytest.approx(expected, 1e-6)
