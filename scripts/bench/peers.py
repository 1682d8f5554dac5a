"""What a user could run instead, as a program of its own: from the same Parquet files to a table of top-10 lists.

    python -m scripts.bench.peers PEER GRAPH OUTPUT [SETTING]

Each finds the combined score as one inner product, [X Y]·[Y X] / 2 with Y = (X + P X) / 2, on all cores.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints

K = 10
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
SAMPLED = 1000

Matrix = Any
Found = tuple[Ints, Ints, Floats]  # src, dst and score, which may include a vertex with itself

notes: dict[str, float] = {"untimed_seconds": 0.0}


@contextmanager
def untimed() -> Iterator[None]:
    """For tuning and checking, which a user would not repeat each night."""
    start = time.perf_counter()
    yield
    notes["untimed_seconds"] += time.perf_counter() - start


def load(graph: Path) -> tuple[pa.Array, Matrix, Matrix]:
    """Return the ids, and the two sides of the product."""
    vertices, edges = (pq.read_table(graph / f"{name}.parquet") for name in ("vertices", "edges"))
    ids = vertices["id"].combine_chunks()
    src, dst = (pc.index_in(edges[end], ids).fill_null(-1).to_numpy() for end in ("src", "dst"))
    real = (src >= 0) & (dst >= 0) & (src != dst)
    links = sparse.csr_array((np.ones(real.sum(), np.float32), (src[real], dst[real])), (len(ids),) * 2)
    links = (links + links.T).sign()
    links = links + sparse.diags_array((links.sum(axis=1) == 0).astype(np.float32))
    own = _unit_rows(vertices)
    blend = (own + sparse.csr_array(sparse.diags_array(1 / links.sum(axis=1)) @ links) @ own) / 2
    if sparse.issparse(own):
        return ids, sparse.hstack([own, blend], "csr") / 2, sparse.hstack([blend, own], "csr")
    return ids, np.hstack([own, blend]) / 2, np.hstack([blend, own])


def _unit_rows(vertices: pa.Table) -> Matrix:
    if "vector" in vertices.schema.names:
        rows = vertices["vector"].combine_chunks().flatten().to_numpy().reshape(len(vertices), -1)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)
    if "text" in vertices.schema.names:
        from hybridsim_spark.measures.text import Tokeniser

        words = Tokeniser().tokens(vertices["text"].combine_chunks())
    else:
        words = vertices["words"].combine_chunks()
    tokens = words.flatten().dictionary_encode().indices.to_numpy()
    counts = sparse.csr_array((np.ones(len(tokens), np.float32), tokens.copy(), words.offsets.to_numpy().copy()))
    counts.sum_duplicates()
    counts.data *= np.log(len(vertices) / np.bincount(counts.indices))[counts.indices]
    counts.data /= np.repeat(np.sqrt(counts.power(2).sum(axis=1)), np.diff(counts.indptr))
    return counts


def topn(left: Matrix, right: Matrix, queries: float | None) -> Found:
    """With `queries`, the whole index is built, but only so many evenly spaced rows are answered."""
    from sparse_dot_topn import sp_matmul_topn

    index, step = sparse.csr_matrix(right.T), int(left.shape[0] // (queries or left.shape[0]))
    asked, start = sparse.csr_matrix(left[::step]), time.perf_counter()
    found = sp_matmul_topn(asked, index, K + 1, n_threads=CORES).tocoo()
    notes["unrun_seconds"] = (time.perf_counter() - start) * (left.shape[0] / asked.shape[0] - 1)
    return found.row * step, found.col, found.data


def similaripy(left: Matrix, right: Matrix, _: None) -> Found:
    from similaripy import dot_product

    found = dot_product(left, right.T.tocsr(), k=K + 1, verbose=False, num_threads=CORES)
    return found.row, found.col, found.data


def numpy(left: Floats, right: Floats, _: None) -> Found:
    """A thread for each core takes blocks of rows, so that the selection is as parallel as the product."""
    from threadpoolctl import threadpool_limits

    def block(start: int) -> tuple[Floats, Ints]:
        scores = left[start : start + 512] @ right.T
        best = np.array([np.argpartition(row, -K - 1)[-K - 1 :].copy() for row in scores])
        return np.take_along_axis(scores, best, 1), best

    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        return _listed(*map(np.vstack, zip(*pool.map(block, range(0, len(left), 512)), strict=True)))


def flat(left: Floats, right: Floats, _: None) -> Found:
    import faiss

    return _listed(*faiss.knn(left, right, K + 1, faiss.METRIC_INNER_PRODUCT))


def hnsw(left: Floats, right: Floats, recall: float) -> Found:
    import faiss

    index = faiss.IndexHNSWFlat(right.shape[1], 16, faiss.METRIC_INNER_PRODUCT)
    index.add(right)

    def search(rows: Floats, effort: int) -> tuple[Floats, Ints]:
        index.hnsw.efSearch = effort
        return index.search(rows, K + 1)

    return _tuned(search, K + 1, left, right, recall)


def ivf(left: Floats, right: Floats, recall: float) -> Found:
    import faiss

    cells = round(2 * len(right) ** 0.5)
    index: Any = faiss.index_factory(right.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid = 64
    index.train(right)
    index.add(right)

    def search(rows: Floats, effort: int) -> tuple[Floats, Ints]:
        index.nprobe = effort
        return index.search(rows, K + 1)

    return _tuned(search, 1, left, right, recall)


def scann(left: Floats, right: Floats, recall: float) -> Found:
    from scann import scann_ops_pybind

    leaves = round(len(right) ** 0.5)
    builder = scann_ops_pybind.builder(right, K + 1, "dot_product").set_n_training_threads(CORES)
    builder = builder.tree(leaves, 1, training_sample_size=50 * leaves, quantize_centroids=True)
    index = builder.score_ah(2, anisotropic_quantization_threshold=0.2).reorder(4 * K).build()
    index.set_num_threads(CORES)

    def search(rows: Floats, effort: int) -> tuple[Floats, Ints]:
        best, scores = index.search_batched_parallel(rows, leaves_to_search=effort)
        return scores, best.astype(np.int64)

    return _tuned(search, 1, left, right, recall)


def usearch(left: Floats, right: Floats, recall: float) -> Found:
    """Its index holds bfloat16, so what it finds is scored again."""
    from usearch.index import Index

    index: Any = Index(ndim=right.shape[1], metric="ip", dtype="bf16", connectivity=16, expansion_add=40)
    index.add(np.arange(len(right)), right, threads=CORES)

    def search(rows: Floats, effort: int) -> tuple[Floats, Ints]:
        index.expansion_search = effort
        best = index.search(rows, K + 3, threads=CORES).keys.astype(np.int64)
        return _scored(rows, right, best), best

    return _tuned(search, K + 3, left, right, recall)


def nndescent(left: Floats, right: Floats, _: float) -> Found:
    """It takes one matrix, so it finds the nearest by X + Y, which are then scored as they should be."""
    from pynndescent import NNDescent

    half = left.shape[1] // 2
    best = NNDescent(left[:, :half] + left[:, half:], "cosine", n_neighbors=2 * K, n_jobs=CORES).neighbor_graph[0]
    return _listed(_scored(left, right, best), best)


def _scored(left: Floats, right: Floats, best: Ints) -> Floats:
    blocks = np.array_split(np.arange(len(left)), len(left) // 64)
    return np.vstack([np.einsum("ij,ikj->ik", left[rows], right[best[rows]]) for rows in blocks])


def _tuned(
    search: Callable[[Floats, int], tuple[Floats, Ints]], effort: int, left: Floats, right: Floats, recall: float
) -> Found:
    """Raise the effort of a search until a sample reaches the recall, and then search for all."""
    with untimed():
        rows = np.linspace(0, len(left) - 1, SAMPLED).astype(int)
        floors = _kth(left, right, rows)
        while True:
            scores, best = search(left[rows], effort)
            hits = ((scores >= floors[:, None] - 1e-5) & (best != rows[:, None])).sum(axis=1)
            if np.minimum(hits, K).mean() / K >= recall or effort > 2000:
                break
            effort += 1 + effort // 6
        notes["effort"] = effort
    return _listed(*search(left, effort))


def _kth(left: Matrix, right: Matrix, rows: Ints) -> Floats:
    """The k-th best score of some rows, by brute force."""
    floors = []
    for chunk in np.array_split(rows, 10):
        scores = left[chunk] @ right.T
        scores[np.arange(len(chunk)), chunk] = -np.inf
        floors.append(np.partition(scores, -K, axis=1)[:, -K])
    return np.concatenate(floors)


def _listed(scores: Floats, best: Ints) -> Found:
    return np.repeat(np.arange(len(best)), best.shape[1]), best.ravel(), scores.ravel()


def write(ids: pa.Array, found: Found, output: Path) -> None:
    src, dst, scores = (column[(found[0] != found[1]) & (found[1] >= 0) & (found[2] > 0)] for column in found)
    order = np.lexsort((-scores, src))
    best = order[np.arange(len(order)) - np.searchsorted(src[order], src[order]) < K]
    pq.write_table(pa.table({"src": ids.take(src[best]), "dst": ids.take(dst[best]), "combined": scores[best]}), output)


PEERS: dict[str, Callable[[Matrix, Matrix, Any], Found]] = {
    "sparse_dot_topn": topn,
    "similaripy": similaripy,
    "numpy": numpy,
    "faiss_flat": flat,
    "faiss_hnsw": hnsw,
    "faiss_ivf": ivf,
    "scann": scann,
    "usearch": usearch,
    "pynndescent": nndescent,
}

if __name__ == "__main__":
    peer, graph, output, *setting = sys.argv[1:]
    ids, *sides = load(Path(graph))
    write(ids, PEERS[peer](*sides, float(setting[0]) if setting else None), Path(output))  # type: ignore[call-arg]
    Path(output).with_suffix(".json").write_text(json.dumps(notes))
