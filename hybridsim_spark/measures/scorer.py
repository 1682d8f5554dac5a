"""What the engine needs of a fitted measure: scores for blocks of packed content."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, run_bounds
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.kernels.products import Matrix, sparse_means
from hybridsim_spark.kernels.tiling import STRIP_ROWS, Tiling
from hybridsim_spark.runtime.storage import StoredTable

# Packed content, a row for each vertex: a NumPy array, or a class with its `len`, and its indexing by slice
# or by an array of rows.
Content = Any

MATRIX_CELLS = 1 << 22  # how many scores one call of `matrix` should make


def objects(values: Sequence[Any]) -> Content:
    """Pack Python values as they are."""
    return np.fromiter(values, object, len(values))


@dataclass(frozen=True)
class Neighborhoods:
    """Some vertices, with all that it takes to average over their neighbours."""

    content: Content  # the vertices' own rows first, then those of their other neighbours: the halo
    shares: sparse.csr_array  # (vertices, rows of content): each neighbour's share of the mean

    def __len__(self) -> int:
        return self.shares.shape[0]

    @property
    def own(self) -> Content:
        return self.content[: len(self)]


class Space(NamedTuple):
    """One part of the content as vectors. Sets and tokens are sparse; only among points does length matter."""

    kind: Literal["sets", "tokens", "directions", "points"]
    width: int
    entries: float  # in a typical row
    vocabulary: StoredTable | None = None  # of a sparse space: by token, its number of `holders`

    @property
    def dense(self) -> bool:
        return self.kind in ("directions", "points")


class Scorer(ABC):
    """A symmetric content score. Only `pack` and `matrix` are required; the rest have plain defaults."""

    distance = False
    best: float | None = None  # the closest score that there can be, if that is known
    nanoseconds = 10.0  # roughly what one score costs, for the planner
    by_rows = False  # one score costs as much as a vertex's whole row
    holds_gil = False  # it spends its time in Python, so threads would only take turns
    reproducible = True  # `matrix` has full precision, the same in any block, so its scores may be cached and written
    components: Ints | None = None  # by vertex: no top-k pairs vertices that differ in this

    spaces: tuple[Space, ...] = ()  # one for each matrix that `vectors` returns
    linear = False  # the score is the sum of the inner products of `vectors`

    # If `strips` may be asked for float32, (r, a): a true closeness is at most (1 + r) times a strip's, plus a.
    float32_error: tuple[float, float] | None = None
    fractions = False  # all scores are from 0 to 1
    fingerprints: Callable[[Content], Ints] | None = None  # a hash of each row, where many rows may be equal
    strip_width = WIDTH  # the best for `strips`, which must also take WIDTH

    @abstractmethod
    def pack(self, rows: pa.RecordBatch) -> Content:
        """Turn encoded rows into the form that the other methods take. It is called often, so it must be cheap."""

    @abstractmethod
    def matrix(self, left: Content, right: Content) -> Floats:
        """Score all (m, n) pairs in float64. Scores are finite."""

    def vectors(self, content: Content, *, unit: bool = True) -> list[Matrix]:
        """The content in each space. Side by side, a row has length 1, or less where a part is empty.

        Without `unit`, points keep their lengths.
        """
        return []

    def vector_means(self, halo: Neighborhoods, *, unit: bool = True) -> list[Matrix]:
        """The mean of `vectors` over each neighbourhood."""
        spaces = self.vectors(halo.content, unit=unit)
        return [sparse_means(rows, halo.shares) if sparse.issparse(rows) else halo.shares @ rows for rows in spaces]

    def strips(self, queries: Content, targets: Content, tiling: Tiling, dtype: type) -> Iterator[Floats]:
        """Yield all scores in the tiling's order. The caller may overwrite a strip."""
        out: Floats = np.zeros((STRIP_ROWS, tiling.width), dtype)
        for chunk, span in tiling.strips():
            scores = self.matrix(targets[span], queries[chunk])
            out[: len(scores), : scores.shape[1]] = scores
            yield out[: len(scores)]

    def means(self, queries: Content, targets: Neighborhoods) -> Floats:
        """Return content(q, t) and neighbor(q, t), as a (2, targets, queries) array."""
        out = np.empty((2, len(targets), len(queries)))
        step = max(WIDTH, MATRIX_CELLS // max(1, len(targets.content)) // WIDTH * WIDTH)
        for start in range(0, len(queries), step):
            chunk = slice(start, start + step)
            scores = self.matrix(targets.content, queries[chunk])
            out[0, :, chunk], out[1, :, chunk] = scores[: len(targets)], targets.shares @ scores
        return out

    def pair_means(self, queries: Content, query_rows: Ints, targets: Neighborhoods, target_rows: Ints) -> Floats:
        """Return content(q, t) and neighbor(q, t) as a (2, pairs) array, for pairs that are sorted by target."""
        out, shares = np.empty((2, len(query_rows))), targets.shares
        for first, last in pairwise(run_bounds(target_rows)):
            target = target_rows[first]
            entries = slice(shares.indptr[target], shares.indptr[target + 1])
            members = targets.content[np.append(target, shares.indices[entries])]
            step = max(1, MATRIX_CELLS // len(members))
            for start in range(first, last, step):
                pairs = slice(start, min(start + step, last))
                scores = self.matrix(members, queries[query_rows[pairs]])
                # Not by BLAS, whose order of addition depends on how many pairs are scored together.
                out[:, pairs] = scores[0], np.cumsum(shares.data[entries, None] * scores[1:], axis=0)[-1:].sum(axis=0)
        return out
