import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from hybridsim_spark.core.arrays import frozen
from hybridsim_spark.kernels import topk
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.buckets import heaviest
from hybridsim_spark.kernels.lanes import WIDTH

SEEDS = st.integers(0, 9999)
VALUES = st.sampled_from([-1.0, 0.0, 0.5, 0.5 + 1e-12, 2.0])


def best(values, allowed, depth):
    """Each row's greatest allowed values, the lowest columns among equals, as (row, column)."""
    ranked = np.argsort(np.where(allowed, -values, np.inf), axis=1, kind="stable")[:, :depth]
    return {(row, column) for row, columns in enumerate(ranked) for column in columns if allowed[row, column]}


def held(heaps):
    return set(zip(*heaps.entries()[:2], strict=True))


@given(st.lists(st.lists(VALUES, max_size=90)), st.sampled_from([1, 3, 70]))
def test_best_of_rows_ranks_the_earliest_first_among_equals(rows, k):
    bounds = np.cumsum([0, *map(len, rows)])

    chosen = topk.best_of_rows(bounds, frozen(np.array([x for row in rows for x in row], float)), k)

    ranked = [
        start + np.argsort(-np.round(row, 9), kind="stable")[:k] for start, row in zip(bounds, rows, strict=False)
    ]
    assert list(chosen) == [place for places in ranked for place in places]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(st.integers(1, 150), st.integers(1, 7), st.booleans(), SEEDS)
def test_both_sides_keep_their_best_under_the_rules(dtype, size, depth, triangle, seed):
    random = np.random.default_rng(seed)
    values = random.integers(20, size=(size, size)).astype(dtype)  # (queries, targets)
    values = np.maximum(values, values.T) if triangle else values
    (is_source, is_target), links = random.random((2, size)) < 0.8, random.random((size, size)) < 0.05
    links, (group, mark) = links | links.T, random.integers(3, size=(2, size))
    columns = np.arange(size, dtype=np.int32), is_source, is_target, group // 2, mark[:, None]
    roles = topk.Roles(*map(frozen, columns), SparseRows.of(sparse.csr_array(links)))
    rows = topk.Heaps.empty(is_source, depth, 4.5, dtype)
    others = rows if triangle else topk.Heaps.empty(is_source, depth, 4.5, dtype)

    strip = np.ascontiguousarray(np.pad(values.T, ((0, 0), (0, -size % WIDTH)), constant_values=99))
    topk.push_strip(strip, 0, size, roles, rows, 0, roles, others, triangle)

    allowed = is_source[:, None] & is_target & ~links & ~np.eye(size, dtype=bool) & (group[:, None] // 2 == group // 2)
    allowed &= (mark[:, None] != mark) | (mark == 0)
    assert held(rows) == best(values, allowed & (values > 4), depth)
    assert held(others) == best(values.T, allowed & (values.T > 4), depth)
    assert set(zip(*topk.cells_at_least(strip, size, 18.0), strict=True)) == set(
        map(tuple, np.argwhere(values.T >= 18))
    )


@given(st.integers(1, 6), SEEDS)
def test_a_repeated_partner_counts_once_with_its_greatest_value(depth, seed):
    rows, partners, values = np.random.default_rng(seed).integers([[3], [12], [9]], size=(3, 80), dtype=np.int32)
    heaps, greatest = topk.Heaps.empty(np.full(3, True), depth, -np.inf, np.float32), np.full((3, 12), -1)

    topk.push_pairs(heaps, rows, frozen(partners), frozen(values, np.float32), True)

    np.maximum.at(greatest, (rows, partners), values)
    assert held(heaps) == best(greatest, greatest >= 0, depth)


@given(st.integers(1, 40), st.sampled_from([2, 1000]), SEEDS)
def test_the_heaviest_entries_come_in_order(most, levels, seed):
    random = np.random.default_rng(seed)
    rows = random.integers(-levels, levels, size=(5, 300)) * 4.0 ** random.integers(-30, 1, size=(5, 1))
    rows[random.random(rows.shape) < random.random((5, 1))] = 0
    factors = random.choice([0.0, 1.0, 2.0], 300)

    bounds, tokens, values = heaviest(SparseRows.of(sparse.csr_array(rows)), frozen(factors), most)

    for row, weights in enumerate(abs(rows) * factors):
        wanted = np.argsort(-weights, kind="stable")[: min(most, np.count_nonzero(weights))]
        assert list(tokens[bounds[row] : bounds[row + 1]]) == list(wanted)
        assert list(values[bounds[row] : bounds[row + 1]]) == list(rows[row, wanted])
