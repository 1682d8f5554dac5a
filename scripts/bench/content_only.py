"""The top-10 by content alone, from the best library that has the measure, on all cores.

python -m scripts.bench.content_only GRAPH MEASURE [COLUMN ...]
"""

import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints
from scripts.bench.libraries import align_row
from scripts.bench.peers import CORES, K, Matrix

ROWS = 256  # of all scores, that a thread ranks at a time


def top_ten(graph: Path, measure: str, content: list[str]) -> pa.Table:
    """From the Parquet files to a table of pairs, in which a vertex may be its own partner."""
    vertices = pq.read_table(graph / "vertices.parquet", columns=["id", *content])
    best = LIBRARIES[measure][1](vertices.select(content) if content else _links(graph, vertices["id"]))
    src = np.repeat(np.arange(len(best)), best.shape[1])
    return pa.table({"src": vertices["id"].take(src), "dst": vertices["id"].take(best.ravel())})


def _links(graph: Path, ids: pa.ChunkedArray) -> Matrix:
    src, dst = (pc.index_in(end, ids).to_numpy() for end in pq.read_table(graph / "edges.parquet").columns)
    links = sparse.csr_matrix((np.ones(len(src)), (src, dst)), (len(ids),) * 2)
    return (links + links.T).sign()


def _matrix(content: pa.Table) -> Matrix:
    column = content.column(0).combine_chunks()
    if not pa.types.is_nested(column.type):
        plain = [
            values if pa.types.is_floating(values.type) else pc.rank(values, tiebreaker="dense") for values in content
        ]
        return np.column_stack(plain)
    if pa.types.is_map(column.type):
        return sparse.csr_matrix(tuple(np.array(part) for part in (column.items, column.keys, column.offsets)))
    values = np.array(column.values)
    if values.dtype.kind == "f":
        return values.reshape(len(column), -1)
    return sparse.csr_matrix((np.ones(len(values)), values, np.array(column.offsets)))


def _least(distances: Callable[[slice], Floats], size: int) -> Ints:
    def block(start: int) -> Ints:
        return np.argpartition(distances(slice(start, start + ROWS)), K)[:, : K + 1].copy()

    with ThreadPoolExecutor(CORES) as pool:
        return np.vstack(list(pool.map(block, range(0, size, ROWS))))


def _neighbors(content: pa.Table | Matrix, **options: Any) -> Ints:
    from sklearn.neighbors import NearestNeighbors

    rows = _matrix(content) if isinstance(content, pa.Table) else content
    return NearestNeighbors(n_neighbors=K, n_jobs=CORES, **options).fit(rows).kneighbors(return_distance=False)


def _cosine(content: pa.Table | Matrix) -> Ints:
    """Among dense unit rows the nearest are the same, and the library's Euclidean search is far quicker."""
    from sklearn.preprocessing import normalize

    rows = _matrix(content) if isinstance(content, pa.Table) else content
    return _neighbors(rows, metric="cosine") if sparse.issparse(rows) else _neighbors(normalize(rows))


def _tfidf(content: pa.Table, axes: int = 0) -> Ints:
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfTransformer

    rows = TfidfTransformer().fit_transform(_matrix(content))
    return _cosine(TruncatedSVD(axes).fit_transform(rows) if axes else rows)


def _ratio(content: pa.Table | Matrix) -> Ints:
    """Jaccard and Tanimoto from products. scikit-learn's own Jaccard takes only dense rows."""
    from sklearn.utils.extmath import row_norms, safe_sparse_dot

    rows = _matrix(content) if isinstance(content, pa.Table) else content
    squares, columns = row_norms(rows, squared=True), rows.T.tocsr() if sparse.issparse(rows) else rows.T

    def negated(block: slice) -> Floats:
        dots = safe_sparse_dot(rows[block], columns, dense_output=True)
        return dots / (dots - squares[block, None] - squares - 1e-30)

    return _least(negated, len(squares))


def _fuzzy(content: pa.Table, metric: str, function: str) -> Ints:
    from rapidfuzz import distance, process

    texts, scorer = content.column(0).to_pylist(), getattr(getattr(distance, metric), function)
    return _least(lambda block: process.cdist(texts[block], texts, scorer=scorer), len(texts))


def _warping(content: pa.Table) -> Ints:
    from dtaidistance import dtw

    return _least(dtw.distance_matrix_fast(_matrix(content)).__getitem__, len(content))


def _aligned(content: pa.Table) -> Ints:
    sequences, scores = content.column(0).to_pylist(), np.zeros((len(content),) * 2)
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        for row, found in enumerate(pool.map(partial(align_row, sequences), range(len(scores)), chunksize=16)):
            scores[row, row:] = scores[row:, row] = found
    return _least((-scores).__getitem__, len(scores))


def _pagerank(links: Matrix) -> Ints:
    from sknetwork.ranking import PageRank

    def negated(block: slice) -> Floats:
        return -np.array([PageRank().fit_predict(links, {seed: 1}) for seed in range(links.shape[0])[block]])

    return _least(negated, links.shape[0])


def _paths(links: Matrix) -> Ints:
    from scipy.sparse.csgraph import dijkstra

    seeds = np.arange(links.shape[0])
    return _least(lambda block: dijkstra(links, indices=seeds[block], unweighted=True), len(seeds))


LIBRARIES: dict[str, tuple[str, Callable[[Any], Ints]]] = {
    **dict.fromkeys(("jaccard", "tanimoto", "shared_neighbors"), ("scikit-learn", _ratio)),
    **{name: ("scikit-learn", partial(_neighbors, metric=name)) for name in ("euclidean", "manhattan", "chebyshev")},
    "cosine": ("scikit-learn", _cosine),
    "tfidf": ("scikit-learn", _tfidf),
    "lsa": ("scikit-learn", partial(_tfidf, axes=100)),
    "minkowski": ("scikit-learn", partial(_neighbors, p=3)),
    "matching": ("scikit-learn", partial(_neighbors, metric="hamming")),
    "edit": ("RapidFuzz", partial(_fuzzy, metric="Levenshtein", function="distance")),
    "lcs": ("RapidFuzz", partial(_fuzzy, metric="LCSseq", function="normalized_distance")),
    "dtw": ("dtaidistance", _warping),
    "alignment": ("parasail", _aligned),
    "pagerank": ("scikit-network", _pagerank),
    "shortest_path": ("SciPy", _paths),
}

if __name__ == "__main__":
    with tempfile.TemporaryFile() as output:
        pq.write_table(top_ten(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]), output)
