import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybridsim_spark.arrays import offsets
from hybridsim_spark.kernels.bags import Bags
from hybridsim_spark.kernels.postings import Postings, sharing_most


def partners(sets, reads, limit):
    tokens = np.array([token for one in sets for token in one], np.int64)
    bags = Bags.build(offsets(np.array([len(one) for one in sets])), tokens, None, as_sets=True)
    found = sharing_most(Postings.of(bags), np.arange(len(sets), dtype=np.int32), reads, limit)
    return {(v, w): cosine for v, w, cosine in zip(*found, strict=True)}


def cosine(first, second):
    return len(first & second) / (len(first) * len(second)) ** 0.5


@given(st.lists(st.sets(st.integers(0, 12)), min_size=1, max_size=12), st.integers(1, 12))
def test_each_row_gets_the_most_alike_that_share_two_tokens(sets, limit):
    found = partners(sets, 1000, limit)

    assert found == pytest.approx({(v, w): cosine(sets[v], sets[w]) for v, w in found})
    for v, own in enumerate(sets):
        expected = [cosine(own, other) for w, other in enumerate(sets) if w != v and len(own & other) >= 2]
        scores = [score for (src, _), score in found.items() if src == v]
        assert sorted(scores) == pytest.approx(sorted(expected)[-limit:])


def test_common_tokens_count_but_find_nobody():
    common = set(range(100))
    sets = [common | {1000, 1001}, set(range(70)) | {1000, 1001, 1002}, *[common] * 80]

    assert partners(sets, 1000, 5) == pytest.approx(dict.fromkeys([(0, 1), (1, 0)], cosine(sets[0], sets[1])))


def test_the_rarest_tokens_are_read_first_and_no_more_than_allowed():
    sets = [{1, 2, 8, 9}, {8, 9}, *[{1, 2}] * 20]

    assert partners(sets, 10, 5).keys() == {(0, 1), (1, 0)}


def test_more_shared_tokens_than_a_byte_holds_do_not_wrap():
    assert partners([set(range(600))] * 2, 10_000, 5) == pytest.approx(dict.fromkeys([(0, 1), (1, 0)], 255 / 600))
