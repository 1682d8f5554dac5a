"""Missing links. The edges are hidden here, before `recommend` sees the graph, so its own report plays no part."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import roc_auc_score

from hybridsim_spark import hybrid_similarity, recommend
from scripts.bench.watch import watched

Figures = dict[str, Any]

K, TESTED = 10, 3000
GRAPHS: Mapping[str, Mapping[str, str]] = {
    "cora": {"content": "words", "measure": "tfidf"},
    "citeseer": {"content": "words", "measure": "tfidf"},
    "pubmed": {"content": "weights"},
    "wikispeedia": {"content": "text"},
    "amazon_photo": {"content": "words", "measure": "tfidf"},
    "facebook_pages": {"content": "words", "measure": "tfidf"},
    "debian": {"content": "text"},
    "tolokers": {"content": "vector"},
}


class Split:
    """A real graph, less a seeded tenth of its edges, and less all those of a `new` share of its vertices."""

    def __init__(self, graph: Path, seed: int = 0, new: float = 0.0) -> None:
        self.random = np.random.default_rng(seed)
        self.ids = pd.Index(pd.read_parquet(graph / "vertices.parquet", columns=["id"]).id)
        rows = pd.read_parquet(graph / "edges.parquet")
        ends = np.sort([self.ids.get_indexer(rows.src), self.ids.get_indexer(rows.dst)], axis=0)
        edges = self.random.permutation(np.unique(ends[:, (ends[0] >= 0) & (ends[0] < ends[1])].T, axis=0))
        self.hidden, kept = np.split(edges, [len(edges) // 10])
        if new:
            is_new = self.random.random(len(self.ids)) < new
            lost = is_new[kept].any(axis=1)
            self.hidden, kept = np.vstack([self.hidden, kept[lost]]), kept[~lost]
        self.links, self.missing = self._matrix(kept), self._matrix(self.hidden)
        self.tested = np.sort(self.random.permutation(np.unique(self.hidden))[:TESTED])
        self.graph = graph / "vertices.parquet", self._frame(kept)

    def recalls(self, **settings: Any) -> dict[str, float]:
        """The mean, over the tested vertices, of the share of their hidden edges that are in their top 10."""
        settings["sources"] = self.ids[self.tested]
        tables = {"recommend": recommend(*self.graph, **settings)}
        for name in ("content", "combined"):
            tables[name] = hybrid_similarity(*self.graph, rank_by=name, exclude_linked=True, **settings)
        found = {name: self._numbers(table.toPandas()) for name, table in tables.items()}
        found |= {name: np.vstack(list(self._best(paths))) for name, paths in self._paths().items()}
        wanted = self.missing[self.tested].sum(axis=1)
        hits = {
            name: np.bincount(rows[:, 0], self.missing[tuple(rows.T)], len(self.ids)) for name, rows in found.items()
        }
        return {name: float(np.mean(counts[self.tested] / wanted)) for name, counts in hits.items()}

    def aucs(self, **settings: Any) -> dict[str, float]:
        """How well `pairs` tells hidden edges from as many random pairs."""
        drawn = self.random.integers(len(self.ids), size=(min(len(self.hidden), 10_000), 2))
        drawn = drawn[(drawn[:, 0] != drawn[:, 1]) & (self.links[drawn[:, 0], drawn[:, 1]] == 0)]
        settings["pairs"] = self._frame(np.vstack([self.hidden[: len(drawn)], drawn]))
        found = {}
        for name, function, column in (("recommend", recommend, "score"), ("combined", hybrid_similarity, "combined")):
            rows: Any = function(*self.graph, **settings).toPandas()
            src, dst = self._numbers(rows).T
            found[name] = roc_auc_score(self.missing[src, dst], rows[column])
        common = (self._paths()["adamic_adar"][src] * self.links[dst]).sum(axis=1)
        return found | {"adamic_adar": roc_auc_score(self.missing[src, dst], common)}

    def _paths(self) -> dict[str, sparse.csr_array]:
        """The links, each weighted by what its far end is worth as a common neighbour."""
        degrees = np.maximum(self.links.sum(axis=1), 2)
        worths = {"adamic_adar": 1 / np.log(degrees), "resource_allocation": 1 / degrees}
        return {name: self.links @ sparse.diags_array(worth) for name, worth in worths.items()}

    def _best(self, paths: sparse.csr_array) -> Iterator[np.ndarray]:
        for vertex in self.tested:
            scores = paths[[vertex]] @ self.links
            new = ~np.isin(scores.indices, np.append(self.links[[vertex]].indices, vertex))
            best = scores.indices[new][np.lexsort((scores.indices[new], -scores.data[new].round(9)))[:K]]
            yield np.column_stack([np.full(len(best), vertex), best])

    def _matrix(self, edges: np.ndarray) -> sparse.csr_array:
        upper = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (len(self.ids),) * 2)
        return upper + upper.T

    def _frame(self, pairs: np.ndarray) -> Any:
        return pd.DataFrame({"src": self.ids[pairs[:, 0]], "dst": self.ids[pairs[:, 1]]})

    def _numbers(self, rows: Any) -> np.ndarray:
        return np.column_stack([self.ids.get_indexer(rows.src), self.ids.get_indexer(rows.dst)])


def missing_links(data: Path) -> Iterator[Figures]:
    """Recall at 10, and its ratio to that of the best baseline."""
    for name, settings in GRAPHS.items():
        recalls = Split(data / name).recalls(**settings)
        best = max(recall for method, recall in recalls.items() if method != "recommend")
        yield {"graph": name, **recalls, "ratio": recalls["recommend"] / best}


def new_vertices(data: Path) -> Iterator[Figures]:
    """The same, where a tenth of the vertices have lost all their edges too."""
    for name in ("cora", "pubmed", "wikispeedia", "debian"):
        yield {"graph": name, **Split(data / name, new=0.1).recalls(**GRAPHS[name])}


def listed_pairs(data: Path) -> Iterator[Figures]:
    """The area under the ROC curve."""
    for name in ("cora", "citeseer", "pubmed"):
        yield {"graph": name, **Split(data / name).aucs(**GRAPHS[name])}


def against_run(data: Path) -> Iterator[Figures]:
    """The whole command on debian, with a `run` as its peer."""
    yield _command("recommend", data / "debian") | {"peer_seconds": _command("run", data / "debian")["seconds"]}


def million(data: Path) -> Iterator[Figures]:
    yield _command("recommend", data / "ncbi_taxonomy")


def _command(command: str, graph: Path) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        inputs = (f"--{name}={graph}/{name}.parquet" for name in ("vertices", "edges"))
        found = watched("-m", "hybridsim_spark", command, *inputs, "--content=text", f"--output={folder}/out")
        held_out = json.loads(Path(folder, "out/report.json").read_text()).get("held_out")
    return {"graph": graph.name, **found, **(held_out["recall"] if held_out else {})}
