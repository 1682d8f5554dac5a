"""The definitions, on dense matrices. Nothing here uses the package."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

SCORES = ("content", "neighbor", "contextual", "combined")


def jaccard(a, b):
    a, b = set(a or ()), set(b or ())
    return len(a & b) / len(a | b) if a and b else 0.0


def unit(rows):
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths, lengths, 1)


def cosines(rows):
    return unit(rows) @ unit(rows).T


def pairwise(function, contents):
    return np.array([[function(a, b) for b in contents] for a in contents], float)


@dataclass
class Oracle:
    """`edges` are (src, dst) or (src, dst, weight). With weights, the means are weighted."""

    ids: list
    content: np.ndarray
    edges: list
    content_weight: float = 0.5
    direction: str = "both"
    distance: bool = False
    vectors: np.ndarray | None = None  # of length 1 or 0, for the profile

    def __post_init__(self):
        self.index = {id: place for place, id in enumerate(self.ids)}
        size = len(self.ids)
        arcs, self.linked = np.zeros((size, size)), np.zeros((size, size), bool)
        for src, dst, *weight in self.edges:
            if src != dst and src in self.index and dst in self.index:
                a, b = self.index[src], self.index[dst]
                arcs[a, b] = arcs[a, b] + weight[0] if weight else 1
                self.linked[a, b] = self.linked[b, a] = True
        around = {"both": np.maximum(arcs, arcs.T), "out": arcs, "in": arcs.T}[self.direction]
        around = around + np.diag(around.sum(axis=1) == 0)
        shares = around / around.sum(axis=1, keepdims=True)
        self.neighbor = self.content @ shares.T
        self.contextual = (self.neighbor + self.neighbor.T) / 2
        self.combined = self.content_weight * self.content + (1 - self.content_weight) * self.contextual
        if self.vectors is not None:
            self.surroundings = cosines((shares @ self.vectors).round(13))
            self.profile = self.content_weight * self.content + (1 - self.content_weight) * self.surroundings

    def check_scores(self, rows):
        """Assert that each row's four scores are right. Return its two ends' places."""
        src, dst = (np.array([self.index[id] for id in rows[end]], int) for end in ("src", "dst"))
        for name in (*SCORES, "surroundings", "profile") if "profile" in rows else SCORES:
            np.testing.assert_allclose(rows[name], getattr(self, name)[src, dst], rtol=1e-7, atol=1e-7, err_msg=name)
        return src, dst

    def selectable(
        self, table, top_k=None, threshold=None, exclude_linked=False, sources=None, targets=None, same=(), different=()
    ):
        """Return each pair's closeness, and minus infinity where the table may not hold the pair.

        `same` and `different` are lists of columns, each with a value or None for each vertex.
        """
        sign = -1 if self.distance else 1
        closeness = sign * getattr(self, table)
        allowed = ~np.eye(len(self.ids), dtype=bool) & ~(self.linked & exclude_linked)
        for columns, wanted in ((same, True), (different, False)):
            for column in columns:
                allowed &= pairwise(lambda a, b: a is not None and a == b, column) == wanted
        if sources is not None:
            allowed &= np.isin(self.ids, sources)[:, None]
        if targets is not None:
            allowed &= np.isin(self.ids, targets)
        if threshold is not None:
            allowed &= closeness >= sign * threshold - 1e-9
        elif top_k and not self.distance:
            allowed &= closeness > 1e-12
        return np.where(allowed, closeness, -np.inf)

    def check(self, table, rank_by="combined", *, top_k=None, **selection):
        """Assert that a table is the selection. Any of the pairs tied at the k-th place will do."""
        rows = table if isinstance(table, pd.DataFrame) else table.toPandas()
        src, dst = self.check_scores(rows)
        closeness = self.selectable(rank_by, top_k, **selection)
        assert not rows.duplicated(["src", "dst"]).any()
        assert np.isfinite(closeness[src, dst]).all()
        wanted = np.minimum(np.isfinite(closeness).sum(axis=1), top_k or len(self.ids))
        np.testing.assert_array_equal(np.bincount(src, minlength=len(self.ids)), wanted)
        assert ("rank" in rows) == bool(top_k)
        if top_k:
            assert not rows.duplicated(["src", "rank"]).any()
            ranked = -np.sort(-closeness, axis=1)[src, rows["rank"].to_numpy(int) - 1]
            np.testing.assert_allclose(closeness[src, dst], ranked, rtol=1e-7, atol=1e-8)

    def recall(self, rows, rank_by="combined", *, top_k=None, **selection):
        """The share of the true pairs that the rows hold, where a tied pair is as good as another."""
        src, dst = self.check_scores(rows)
        closeness = self.selectable(rank_by, top_k, **selection)
        assert np.isfinite(closeness[src, dst]).all()
        counts = np.minimum(np.isfinite(closeness).sum(axis=1), top_k or len(self.ids))
        floors = -np.sort(-closeness, axis=1)[np.arange(len(counts)), counts - 1]
        return (closeness[src, dst] >= floors[src] - 1e-9).sum() / counts.sum()
