import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from hybridsim_spark.arrays import split_keys
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.shortlists import NOBODY, WIDTH, Shortlists, Side, best_of_rows, offer
from hybridsim_spark.kernels.votes import most_voted

SEEDS = st.integers(0, 9999)


@given(st.lists(st.lists(st.sampled_from([-np.inf, -1.0, 0.0, 0.5, 2.0]), max_size=9)), st.integers(1, 6))
def test_best_of_rows_takes_the_earliest_among_equals(rows, k):
    marked = best_of_rows(np.cumsum([0, *map(len, rows)]), np.array([x for row in rows for x in row], float), k)

    best = [sorted(range(len(row)), key=lambda i: -row[i])[:k] for row in rows]
    assert list(marked) == [
        i in top and x > -np.inf for row, top in zip(rows, best, strict=True) for i, x in enumerate(row)
    ]


@given(st.integers(1, 150), st.integers(1, 7), SEEDS)
def test_both_sides_keep_their_best(size, depth, seed):
    random = np.random.default_rng(seed)
    values = random.integers(20, size=(size, size)).astype(np.float32)  # (targets, queries)
    eligible, barred = random.random(size) < 0.8, random.random((size, size)) < 0.1
    queries, targets = (
        Side.of(
            np.arange(size, dtype=np.int32), eligible, Shortlists.empty(np.full(size, True), depth, 4.5, np.float32)
        )
        for _ in range(2)
    )

    strip = np.pad(values, ((0, 0), (0, -size % WIDTH)), constant_values=99)
    offer(strip, 0, 0, size, queries, targets, SparseRows.of(sparse.csr_array(barred)))

    allowed = np.where(barred.T | np.eye(size, dtype=bool), 0, values)
    for side, offered in ((queries, allowed.T * eligible), (targets, allowed * eligible)):
        for row, (kept, partners) in enumerate(zip(*side.lists, strict=True)):
            assert sorted(kept[partners != NOBODY]) == sorted(offered[row][offered[row] > 4.5])[-depth:]
            assert list(kept[partners != NOBODY]) == list(offered[row, partners[partners != NOBODY]])


@given(st.integers(1, 40), st.integers(1, 8), SEEDS)
def test_most_voted_is_the_top_of_a_sparse_product(size, limit, seed):
    random = np.random.default_rng(seed)
    left, right, seen = (random.random((size, size)) * (random.random((size, size)) < 0.2) for _ in range(3))

    keys, dropped = most_voted(
        *(SparseRows.of(sparse.csr_array(matrix)) for matrix in (left, right, seen)), 0, np.full(size, limit), size
    )

    votes = left @ right * (seen == 0) * (1 - np.eye(size))
    best = {
        (row, int(column)) for row in range(size) for column in np.argsort(-votes[row])[:limit] if votes[row, column]
    }
    assert set(zip(*split_keys(keys), strict=True)) == best
    assert dropped == np.count_nonzero(votes) - len(best)
