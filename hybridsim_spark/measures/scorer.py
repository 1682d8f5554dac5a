"""What the engine needs of a measure once it is fitted: scores for blocks of packed content."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from hybridsim_spark.arrays import Flags, Floats, Ints, groups
from hybridsim_spark.kernels.shortlists import WIDTH

# Packed content, a row for each vertex: a NumPy array, or a class with its `len`, its indexing by
# slice or by an array of rows, and a `concatenate` class method.
Content = Any

MATRIX_CELLS = 1 << 22  # how many scores one call of `matrix` should make


def concatenate(parts: Sequence[Content]) -> Content:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else type(parts[0]).concatenate(parts)


@dataclass(frozen=True)
class Neighbourhoods:
    """Some vertices, with all that it takes to average over their neighbours."""

    content: Content  # the vertices' own rows first, then those of their other neighbours: the halo
    shares: sparse.csr_array  # (vertices, rows of content): each neighbour's share of the mean

    def __len__(self) -> int:
        return self.shares.shape[0]

    @property
    def own(self) -> Content:
        return self.content[: len(self)]


class Blend(NamedTuple):
    """The weights of content(q, t), neighbor(q, t) and neighbor(t, q) in a score."""

    content: float
    forward: float
    backward: float


class Strip(NamedTuple):
    """Values for some queries, as a (targets, queries) array padded to a multiple of WIDTH columns."""

    first_target: int
    queries: slice
    values: Floats


class Hasher(Protocol):
    """A family of locality-sensitive hashes."""

    @property
    def of_tokens(self) -> bool:
        """Whether the contents are bags of tokens, which can also be indexed."""

    def agreement(self, score: float) -> float:
        """The chance that one hash agrees on two contents with this score."""

    def fewest_rows(self, vertices: int) -> int:
        """How many hashes a band needs to keep unrelated contents apart."""

    def keys(self, content: Content, bands: int, rows: int, seed: int) -> tuple[Ints, Ints]:
        """Return the rows that are not empty, and their (rows, bands) keys."""


class Scorer(ABC):
    """A symmetric content score. Only `matrix` is required; the rest have plain defaults built on it."""

    distance = False
    best: float | None = None  # the closest score that there can be, if that is known
    nanoseconds = 10.0  # roughly what one score costs, to plan tasks by
    by_rows = False  # one score costs as much as a vertex's whole row
    linear = False  # content is a float matrix, and the mean of scores is the score of the mean row
    strip_type: type = np.float64
    scratch = 4 * WIDTH * 8  # bytes that `strips` needs for each row of the targets' content
    hasher: Hasher | None = None

    @abstractmethod
    def matrix(self, left: Content, right: Content) -> Floats:
        """Score all (m, n) pairs. Scores are finite."""

    def means(self, queries: Content, targets: Neighbourhoods) -> tuple[Floats, Floats]:
        """Return content(q, t) and neighbor(q, t), each as a (targets, queries) array."""
        own, means = np.empty((2, len(targets), len(queries)))
        step = max(WIDTH, MATRIX_CELLS // max(1, len(targets.content)) // WIDTH * WIDTH)
        for start in range(0, len(queries), step):
            chunk = slice(start, start + step)
            scores = self.matrix(targets.content, queries[chunk])
            own[:, chunk], means[:, chunk] = scores[: len(targets)], targets.shares @ scores
        return own, means

    def pair_means(
        self, queries: Content, query_rows: Ints, targets: Neighbourhoods, target_rows: Ints
    ) -> tuple[Floats, Floats]:
        """Return content(q, t) and neighbor(q, t) for each listed pair."""
        own, means = np.empty((2, len(query_rows)))
        shares = targets.shares
        for target, pairs in groups(target_rows):
            entries = slice(shares.indptr[target], shares.indptr[target + 1])
            members = targets.content[np.append(target, shares.indices[entries])]
            step = max(1, MATRIX_CELLS // len(members))
            for start in range(0, len(pairs), step):
                chunk = pairs[start : start + step]
                scores = self.matrix(members, queries[query_rows[chunk]])
                own[chunk], means[chunk] = scores[0], shares.data[entries] @ scores[1:]
        return own, means

    def strips(self, queries: Neighbourhoods, targets: Neighbourhoods, blend: Blend) -> Iterator[Strip]:
        """Yield the blend for all pairs, to within `strip_error`. Only a linear scorer gets a backward weight."""
        for start in range(0, len(queries), WIDTH):
            chunk = slice(start, min(start + WIDTH, len(queries)))
            own, means = self.means(queries.content[chunk], targets)
            values = np.zeros((len(targets), WIDTH))
            values[:, : own.shape[1]] = blend.content * own + blend.forward * means
            yield Strip(0, chunk, values)

    def strip_error(self, targets: Neighbourhoods) -> tuple[float, float]:
        """Return (r, a): a true value is at most (1 + r) times the one in a strip, plus a."""
        return 0.0, 0.0

    def apart(self, left: Ints, right: Ints) -> Flags | None:
        """Mark the (m, n) pairs of vertex numbers that can never be in a top-k."""
        return None


class Converted(Scorer):
    """A distance d as the similarity 1 / (1 + d), or a similarity s as the distance 1 − s."""

    def __init__(self, inner: Scorer) -> None:
        self.inner = inner
        self.distance = not inner.distance
        self.best = 0.0 if self.distance else 1.0
        self.nanoseconds, self.by_rows = inner.nanoseconds + 5, inner.by_rows
        self.hasher = inner.hasher and _FlippedHasher(inner.hasher)

    def matrix(self, left: Content, right: Content) -> Floats:
        scores = self.inner.matrix(left, right)
        return np.maximum(1 - scores, 0) if self.distance else 1 / (1 + scores)

    def apart(self, left: Ints, right: Ints) -> Flags | None:
        return self.inner.apart(left, right)


@dataclass(frozen=True)
class _FlippedHasher:
    inner: Hasher

    @property
    def of_tokens(self) -> bool:
        return self.inner.of_tokens

    def agreement(self, score: float) -> float:
        return self.inner.agreement(1 - score)

    def fewest_rows(self, vertices: int) -> int:
        return self.inner.fewest_rows(vertices)

    def keys(self, content: Content, bands: int, rows: int, seed: int) -> tuple[Ints, Ints]:
        return self.inner.keys(content, bands, rows, seed)
