"""The same work done by other libraries. Each function returns seconds for the whole of `size` vertices."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from threadpoolctl import threadpool_limits

from hybridsim_spark.arrays import Ints
from scripts.bench.generate import TOKENS, VOCABULARY, generate

K = 10
CORES = 2


def scipy_jaccard(size: int, timed: int = 15_000) -> float:
    """The dense formula on one core, timed on a smaller graph and scaled by n²."""
    words, shares = _matrices(*generate(timed))

    def run() -> Ints:
        scores = (words @ words.T).toarray()
        scores /= 2 * TOKENS - scores
        means = shares @ scores
        combined = scores / 2 + (means + means.T) / 4
        np.fill_diagonal(combined, 0)
        return np.argpartition(-combined, K, axis=1)[:, :K]

    return _seconds(run) * (size / timed) ** 2


def topn_cosine(size: int, timed: int = 20_000) -> float:
    """sparse_dot_topn on [X|Y]·[Y|X]ᵀ, timed on a smaller graph and scaled by n²."""
    from sparse_dot_topn import sp_matmul_topn

    words, shares = _matrices(*generate(timed))

    def run() -> sparse.csr_matrix:
        unit = (words / TOKENS**0.5).astype(np.float32)
        blend = ((unit + shares @ unit) / 2).astype(np.float32)
        left, right = sparse.hstack([unit, blend], "csr"), sparse.hstack([blend, unit], "csr").T.tocsr()
        return sp_matmul_topn(sparse.csr_matrix(left), sparse.csr_matrix(right), K + 1, n_threads=CORES)

    return _seconds(run) * (size / timed) ** 2


def bare_product(size: int, width: int, block: int = 2000) -> float:
    """The float32 product [X|Y]·[Y|X]ᵀ in blocks, with nothing selected or kept."""
    left, right = np.random.default_rng(0).standard_normal((2, size // block, block, 2 * width), np.float32)
    out = np.empty((block, block), np.float32)
    with threadpool_limits(CORES):
        return _seconds(lambda: [np.matmul(rows, columns.T, out=out) for rows in left for columns in right])


def library_matrix(measure: str, contents: list[Any]) -> float:
    """Half of the symmetric content matrix, by the library's own quickest call."""
    if measure == "edit":
        from rapidfuzz import distance, process

        # Given the same list twice, it computes each pair once.
        return _seconds(lambda: process.cdist(contents, contents, scorer=distance.Levenshtein.distance, workers=CORES))
    if measure == "dtw":
        from dtaidistance import dtw

        return _seconds(lambda: dtw.distance_matrix_fast(np.array(contents), compact=True, parallel=True))
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        return _seconds(lambda: list(pool.map(_align_rows, [contents] * CORES, range(CORES))))


def _align_rows(sequences: list[str], first: int) -> int:
    import parasail

    total = 0
    for row in range(first, len(sequences), CORES):
        profile = parasail.profile_create_16(sequences[row], parasail.pam250)
        total += sum(parasail.nw_scan_profile_16(profile, other, 10, 1).score for other in sequences[row:])
    return total


def _matrices(vertices: pa.Table, edges: pa.Table) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the token sets and the neighbours' shares, by id."""
    size, tokens = len(vertices), vertices.sort_by("id")["words"].combine_chunks().flatten().to_numpy()
    words = sparse.csr_array((np.ones(len(tokens)), tokens, np.arange(size + 1) * TOKENS), (size, VOCABULARY))
    links = sparse.csr_array((np.ones(len(edges)), (edges["src"].to_numpy(), edges["dst"].to_numpy())), (size, size))
    links = links + links.T
    links = links + sparse.diags_array(1.0 * (links.sum(axis=1) == 0))
    return words, sparse.csr_array(sparse.diags_array(1 / links.sum(axis=1)) @ links)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
