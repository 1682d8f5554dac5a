import pickle
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from hybridsim_spark.kernels import overlap
from hybridsim_spark.kernels.bags import Bags
from hybridsim_spark.measures.products import SparseProduct
from hybridsim_spark.measures.scorer import Blend, Neighbourhoods
from tests.measures.formulas import counts, tanimoto
from tests.oracle import cosines, jaccard, pairwise

TOKENS = st.sampled_from([*range(12), -(2**63), 2**63 - 1])
DOCUMENTS = st.lists(st.lists(TOKENS, max_size=10), min_size=1, max_size=80).filter(any)
KINDS = st.sampled_from(["jaccard", "tanimoto", "cosine"])


def packed(documents, kind="jaccard"):
    bounds = np.cumsum([0, *map(len, documents)])
    tokens = np.array([token for document in documents for token in document], np.int64)
    bags = Bags.build(bounds, tokens, None, as_sets=kind == "jaccard")
    return bags.unit() if kind == "cosine" else bags


def true_scores(documents, kind):
    if kind == "jaccard":
        return pairwise(jaccard, documents)
    return cosines(counts(documents)) if kind == "cosine" else pairwise(tanimoto, counts(documents))


def random_shares(size, seed):
    weights = np.random.default_rng(seed).random((size, size)) * (np.random.default_rng(seed).random((size, 1)) < 0.9)
    weights = np.where(weights > 0.6, weights, 0) + np.eye(size)
    return weights / weights.sum(axis=1, keepdims=True)


def scorer(kind):
    return SparseProduct(10, ratio=kind != "cosine", narrow=kind != "tanimoto", hasher=None)


@given(DOCUMENTS, DOCUMENTS, KINDS)
def test_blocks_with_vocabularies_of_their_own(left, right, kind):
    travelled = pickle.loads(pickle.dumps(packed(left + right, kind)[: len(left)]))
    joined = Bags.concatenate([travelled, packed(right, kind)])

    expected = true_scores(left + right, kind)
    np.testing.assert_allclose(scorer(kind).matrix(joined, packed(right, kind)), expected[:, len(left) :], atol=1e-12)


@given(DOCUMENTS, KINDS, st.integers(0, 99))
def test_listed_pairs(documents, kind, seed):
    bags, scores, shares = packed(documents, kind), true_scores(documents, kind), random_shares(len(documents), seed)
    src, dst = np.random.default_rng(seed).integers(len(documents), size=(2, 200))

    own, means = scorer(kind).pair_means(bags, src, Neighbourhoods(bags, sparse.csr_array(shares)), dst)

    np.testing.assert_allclose([own, means], [scores[src, dst], (scores @ shares.T)[src, dst]], atol=1e-12)


@pytest.mark.parametrize("common", [0, 0.3, 1])
@given(DOCUMENTS, KINDS, st.floats(0, 1), st.integers(0, 99))
def test_a_strip_is_a_tight_upper_bound(common, documents, kind, weight, seed):
    scores, shares = true_scores(documents, kind), random_shares(len(documents), seed)
    around = Neighbourhoods(packed(documents, kind), sparse.csr_array(shares))
    found = np.full(scores.shape, np.nan)

    with patch.object(overlap, "COMMON", common):
        for first, asked, values in scorer(kind).strips(around, around, Blend(weight, 1 - weight, 0)):
            found[asked, first : first + len(values)] = values[:, : asked.stop - asked.start].T

    relative, absolute = scorer(kind).strip_error(around)
    exact = weight * scores + (1 - weight) * scores @ shares.T
    assert (found * (1 + relative) + absolute >= exact - 1e-14).all()
    assert (found <= exact + 2e-4).all()


@pytest.mark.parametrize("shared", [255, 256, 300, 100_000, 2 * overlap.TABLE_LINES])
def test_no_counter_overflows(shared):
    bags = packed([range(shared), range(shared + 7), [0]])
    around = Neighbourhoods(bags, sparse.csr_array(np.eye(3)[[1, 0, 2]]))
    expected = shared / (shared + 7)

    assert scorer("jaccard").matrix(bags, bags)[0, 1] == expected
    assert np.ravel(scorer("jaccard").pair_means(bags, np.array([0]), around, np.array([1]))).tolist() == [expected, 1]
    assert next(scorer("jaccard").strips(around, around, Blend(1, 0, 0))).values[1, 0] == pytest.approx(expected, 1e-4)
