"""Lists for users. The rows are hidden here, before any method sees the log, so `recommend`'s own report plays no part.

python -m scripts.bench.users ease|als FOLDER    runs a peer as a program of its own, to be timed
"""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import linalg, sparse

from hybridsim_spark.core.arrays import Floats, Ints
from scripts.bench.generate import generate_log
from scripts.bench.watch import watched

Figures = dict[str, Any]
Scores = Callable[[Ints], Floats]  # from some users to their (users, items) scores

K, TESTED, CHUNK = 20, 4000, 500
NEW, HIDDEN = 0.1, 0.2  # the share of the items that lose all their rows, and of the other rows
EASE_PENALTIES, CONTENT_IN_EASE = (50, 200), 0.15


@dataclass
class Shop:
    """Items with `text`, any links between them, and a log. Ids count from 0."""

    items: pd.DataFrame
    links: pd.DataFrame | None
    log: pd.DataFrame

    @classmethod
    def read(cls, folder: Path) -> "Shop":
        items, links, log = (
            pd.read_parquet(folder / f"{name}.parquet") for name in ("vertices", "edges", "interactions")
        )
        return cls(items.sort_values("id"), links, log)

    @classmethod
    def recast(cls, graph: Path, least: int) -> "Shop":
        """A graph as a shop: a vertex with at least so many edges out is a user, and their ends are the items."""
        vertices, edges = pd.read_parquet(graph / "vertices.parquet"), pd.read_parquet(graph / "edges.parquet")
        edges = edges[edges.dst.isin(vertices.id)].drop_duplicates(["src", "dst"])
        edges = edges[edges.groupby("src").dst.transform("size") >= least]
        items, ids = pd.factorize(edges.dst, sort=True)
        texts = vertices.set_index("id").text[ids].fillna("").to_numpy()
        log = pd.DataFrame({"user": pd.factorize(edges.src, sort=True)[0], "item": items})
        return cls(pd.DataFrame({"id": range(len(ids)), "text": texts}), None, log)

    def matrix(self, rows: pd.DataFrame) -> sparse.csr_array:
        shape = self.log.user.max() + 1, len(self.items)
        return (sparse.csr_array((np.ones(len(rows)), (rows.user, rows.item)), shape) > 0).astype(np.float32)


SHOPS: dict[str, Callable[[Path], Shop]] = {
    "citeulike_t": lambda data: Shop.read(data / "citeulike_t"),
    "debian": lambda data: Shop.recast(data / "debian", 10),
    "wikispeedia": lambda data: Shop.recast(data / "wikispeedia", 5),
}


class Split:
    def __init__(self, shop: Shop, seed: int = 0) -> None:
        random, log = np.random.default_rng(seed), shop.log
        self.shop, self.is_new = shop, random.random(len(shop.items)) < NEW
        hidden = self.is_new[log.item] | (random.random(len(log)) < HIDDEN)
        self.kept, self.had, self.wanted = log[~hidden], shop.matrix(log[~hidden]), shop.matrix(log[hidden])
        both = np.flatnonzero(np.diff(self.had.indptr) * np.diff(self.wanted.indptr))
        self.tested = np.sort(random.permutation(both)[:TESTED])

    def recalls(self, scores: Scores, k: int = K) -> dict[str, float]:
        """The mean share of a user's hidden items that are in its one top k: of all, of the known and of the new."""
        hits, wanted = top(scores, self.had, self.tested, k), self.wanted[self.tested]
        kinds = {"all": np.ones_like(self.is_new), "known": ~self.is_new, "new": self.is_new}
        counts = {name: (hits.multiply(wanted) @ kind, wanted @ kind) for name, kind in kinds.items()}
        return {name: float(np.mean(found[some > 0] / some[some > 0])) for name, (found, some) in counts.items()}

    def recommended(self) -> Scores:
        from hybridsim_spark import recommend

        rows = recommend(*self._tables, interactions=self.kept, content="text", top_k=K, sources=self.tested).toPandas()
        scores = sparse.csr_array((rows.score, (rows.src, rows.dst)), self.had.shape)
        return partial(_rows_of, scores)

    def related(self) -> sparse.csr_array:
        """Each item's list from `run`, as (items, items)."""
        from hybridsim_spark import hybrid_similarity

        rows = hybrid_similarity(*self._tables, interactions=self.kept, content="text").toPandas()
        return sparse.csr_array((rows.combined, (rows.src, rows.dst)), (len(self.is_new),) * 2)

    def summed(self, lists: sparse.csr_array) -> Scores:
        return lambda users: (self.had[users] @ lists).toarray()

    def content(self) -> Scores:
        """The cosine with the user's summed tf-idf."""
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.preprocessing import normalize

        texts = TfidfVectorizer(dtype=np.float32).fit_transform(self.shop.items.text)
        return lambda users: (texts @ normalize(self.had[users] @ texts).T.toarray()).T

    def cosines(self) -> sparse.csr_array:
        unit = self.had @ sparse.diags_array(np.maximum(self.had.sum(axis=0), 1) ** -0.5)
        cosines = (unit.T @ unit).tocsr()
        return cosines - sparse.diags_array(cosines.diagonal())

    @property
    def _tables(self) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        return self.shop.items, self.shop.links


def top(scores: Scores, had: sparse.csr_array, users: Ints, k: int) -> sparse.csr_array:
    """Mark each user's k best items among those that it lacks and that have a score."""
    found = []
    for some in np.array_split(users, -(-len(users) // CHUNK)):
        values = np.asarray(scores(some), np.float32)
        values[had[some].nonzero()] = 0
        best = np.argpartition(-values, k, axis=1)[:, :k]
        entries = (np.take_along_axis(values, best, 1) > 0).ravel() * 1.0, best.ravel(), k * np.arange(len(some) + 1)
        found.append(sparse.csr_array(entries, values.shape))
    return sparse.vstack(found, "csr")


def ease(had: sparse.csr_array, penalty: float) -> Scores:
    """Steck (2019), in float32, by Cholesky's inverse, and only on the items that have users."""
    known = np.flatnonzero(had.sum(axis=0))
    gram = (had[:, known].T @ had[:, known]).toarray(order="F")
    gram[np.diag_indices_from(gram)] += penalty
    lower = linalg.lapack.spotri(linalg.lapack.spotrf(gram, lower=1, overwrite_a=1)[0], lower=1, overwrite_c=1)[0]

    def scores(users: Ints) -> Floats:
        found, rows = np.zeros((len(users), had.shape[1]), np.float32), had[users][:, known]
        found[:, known] = -(rows @ lower.T + (lower.T @ rows.T).T) / lower.diagonal()
        return found

    return scores


def als(had: sparse.csr_array) -> Scores:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # as implicit asks
        model = AlternatingLeastSquares(factors=200, regularization=10, alpha=20, random_state=0)
        model.fit(sparse.csr_matrix(had), show_progress=False)
    return lambda users: model.user_factors[users] @ model.item_factors.T


def user_lists(data: Path, names: Sequence[str] = tuple(SHOPS)) -> Iterator[Figures]:
    """Recall at 20. EASE has the better of two penalties."""
    for name in names:
        split = Split(SHOPS[name](data))
        for method, scores in _methods(split):
            yield {"shop": name, "method": method, **split.recalls(scores)}


def _methods(split: Split) -> Iterator[tuple[str, Scores]]:
    content = split.content()
    yield "recommend", split.recommended()
    yield "popularity", lambda users: np.tile(split.had.sum(axis=0), (len(users), 1))
    yield "content", content
    yield "item-item cosine", split.summed(split.cosines())
    yield "ALS", als(split.had)
    for penalty in EASE_PENALTIES:
        scores = ease(split.had, penalty)
        yield f"EASE {penalty}", scores
        yield f"EASE {penalty} + content", partial(_blended, scores, content)


def _blended(scores: Scores, content: Scores, users: Ints) -> Floats:
    return scores(users) + CONTENT_IN_EASE * content(users)


def _rows_of(matrix: sparse.csr_array, rows: Ints) -> Floats:
    return matrix[rows].toarray()


def related_items(data: Path, names: Sequence[str] = tuple(SHOPS)) -> Iterator[Figures]:
    """Recall at 10 of each item's top 10, summed over a user's items."""
    for name in names:
        split = Split(SHOPS[name](data))
        cosines, everyone = split.cosines(), np.arange(len(split.is_new))
        best = top(partial(_rows_of, cosines), sparse.csr_array(cosines.shape), everyone, 10)
        for method, lists in {"item-item cosine": best.multiply(cosines).tocsr(), "run": split.related()}.items():
            shares = {"new_with_a_list": lists.sum(axis=1), "new_in_a_list": lists.sum(axis=0)}
            shares = {key: float(np.mean(sums[split.is_new] > 0)) for key, sums in shares.items()}
            yield {"shop": name, "method": method, **split.recalls(split.summed(lists), 10), **shares}


def against_peers(data: Path) -> Iterator[Figures]:
    """Whole processes on citeulike_t, each from the Parquet files to every user's top 20."""
    folder = data / "citeulike_t"
    peers = {f"{name}_seconds": watched("-m", __name__, name, folder)["seconds"] for name in ("ease", "als")}
    yield _command(folder, "text") | peers


def many_interactions(folder: Path, sizes: Sequence[int] = (2_000_000, 20_000_000)) -> Iterator[Figures]:
    """Generated logs, in which one user has 100,000 rows or else every item, and every user has one item."""
    for rows in sizes:
        if not (own := folder / f"log-{rows}").exists():
            own.mkdir()
            for name, table in zip(("vertices", "edges", "interactions"), generate_log(rows), strict=True):
                pq.write_table(table, own / f"{name}.parquet")
        yield {"rows": rows} | _command(own, "words")


def _command(folder: Path, content: str) -> Figures:
    with tempfile.TemporaryDirectory() as output:
        tables = (f"--{name}={folder}/{name}.parquet" for name in ("vertices", "edges", "interactions"))
        flags = f"--content={content}", f"--top-k={K}", f"--output={output}/out"
        return watched("-m", "hybridsim_spark", "recommend", *tables, *flags)


if __name__ == "__main__":
    whole = Shop.read(Path(sys.argv[2]))
    matrix = whole.matrix(whole.log)
    fitted = ease(matrix, EASE_PENALTIES[0]) if sys.argv[1] == "ease" else als(matrix)
    src, dst = top(fitted, matrix, np.arange(matrix.shape[0]), K).nonzero()
    with tempfile.TemporaryDirectory() as written:
        pq.write_table(pa.table({"src": src, "dst": dst}), f"{written}/lists.parquet")
