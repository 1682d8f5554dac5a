"""Which pairs are candidates, and the numbers that describe a pair to the model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybridsim_spark.core.arrays import (
    Flags,
    Floats,
    Ints,
    distinct,
    offsets,
    owners,
    pair_keys,
    positions_in,
    renumbered,
    run_bounds,
    spans,
    split_keys,
)
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.topk import best_of_rows
from hybridsim_spark.kernels.walks import product, values_at
from hybridsim_spark.recommending.folds import FOLDS
from hybridsim_spark.recommending.walks import REACH, Ends
from hybridsim_spark.scoring.rules import Sample

CANDIDATES = 80  # for each vertex
NEW_CANDIDATES = 25  # more of them, among the vertices with no edge, which few walks reach
SOURCE_BYTES = 2**19  # for one vertex's walks and features
LARGEST = float(np.finfo(np.float32).max)


class Described(NamedTuple):
    features: Floats  # (features, pairs), in float32
    is_candidate: Flags
    prior: Floats  # to add to the log-odds


@dataclass(frozen=True, kw_only=True)
class View(ABC):
    """The graph, whole or with some edges hidden."""

    edges: Edges
    known: Edges  # those and the hidden ones that are to be found
    sources: range
    targets: range
    new: int  # the targets that have no edge
    new_odds: float  # added to a pair's log-odds for each such end
    task_bytes: int
    votes: tuple[float, ...] = ()  # each walk's say in which pairs are candidates; at first they are equal

    @abstractmethod
    def ends(self, numbers: Ints) -> list[Ends]:
        """For each walk, how much reaches the targets that a start is not linked to."""

    @abstractmethod
    def features(self, numbers: Ints, rows: Ints, dst: Ints) -> list[Floats]:
        """What else is said of the pairs from `numbers[rows]`, which ascend, to `dst`."""

    @abstractmethod
    def extra_bytes(self, numbers: Ints) -> Ints:
        """What each start takes beyond SOURCE_BYTES."""

    def batches(self, numbers: Ints) -> Iterator["Sources"]:
        """Cut ascending numbers to fit a task. Nothing that is said of a pair depends on its batch."""
        batches = spans(SOURCE_BYTES + self.extra_bytes(numbers), max(self.task_bytes, 64 * SOURCE_BYTES))
        return (Sources(self, numbers[rows]) for rows in batches)

    def hidden(self, numbers: Ints) -> Ints:
        """The ascending pair keys of some sources and the neighbours that they have lost."""
        known, left = self.known.links(numbers), self.edges.links(numbers)
        keys, kept = (pair_keys(numbers[owners(links.indptr)], links.indices) for links in (known, left))
        return keys[(known.data > 0) & (positions_in(kept, keys) == len(kept))]

    @property
    def most_losing(self) -> float:
        """About the most sources that can have lost a neighbour."""
        return max(1, len(self.sources) * min(1, mean_degree(self.known, self.sources) / FOLDS))

    def losing(self, count: int, seed: int) -> Sample:
        """A sample of the sources, with at most about so many that have."""
        return Sample(seed, count / self.most_losing)

    def new_ends(self, edges: Edges, src: Ints, dst: Ints) -> Ints:
        """How many ends of each pair are targets that have none of these edges."""
        return np.sum([(end < self.targets.stop) & (degrees_at(edges, end) == 0) for end in (src, dst)], axis=0)


def mean_degree(edges: Edges, sources: range) -> float:
    """Sources are all the vertices, or else hold one end of each edge."""
    return edges.mean_degree if len(sources) == len(edges.table) else edges.count / len(sources)


def degrees_at(edges: Edges, numbers: Ints) -> Ints:
    """Of numbers with many repeats."""
    members, places = renumbered(numbers, len(edges.table))
    return edges.degrees(members)[places]


class Sources:
    """Some vertices, with the ends of their walks. Pairs come and go as `pair_keys`."""

    def __init__(self, view: View, numbers: Ints) -> None:
        self.view, self.numbers = view, numbers
        ends = view.ends(numbers)
        self._ends = [walk.rows for walk in ends]
        self._votes = np.array(view.votes or [1.0] * len(ends))
        self._scales = np.array([1 / _greatest(rows) for rows in self._ends])  # (walks, sources)
        found = [self._voted(range(len(ends)), CANDIDATES)[0]]
        if view.new and (walks := [i for i, walk in enumerate(ends) if walk.may_be_new]):
            keys, votes = self._voted(walks, REACH * len(walks))
            is_new = degrees_at(view.edges, split_keys(keys)[1]) == 0
            found.append(best_keys(keys[is_new], votes[is_new], NEW_CANDIDATES))
        self.candidates = distinct(np.concatenate(found))  # the ends with the most votes

    def reached(self, walks: Sequence[int] | None = None) -> tuple[Ints, Floats]:
        """Every end of these walks or of any, grouped by src, with its votes. A walk's best end has its full vote."""
        return self._voted(walks or range(len(self._ends)), REACH * len(self._ends))

    def shares(self, keys: Ints) -> Floats:
        """As (walks, pairs): what reaches dst, over what reaches the walk's best end."""
        rows, wanted = self._wanted(keys)
        return np.array([values_at(ends, wanted) for ends in self._ends]) * self._scales[:, rows]

    def describe(self, keys: Ints) -> Described:
        """Take distinct, ascending pairs that start at these vertices. The first feature is a share of the votes."""
        (src, dst), (rows, wanted), view = split_keys(keys), self._wanted(keys), self.view
        is_candidate, degrees = positions_in(self.candidates, keys) < len(self.candidates), degrees_at(view.edges, dst)
        others = [
            *view.features(self.numbers, rows, dst),
            view.edges.degrees(self.numbers)[rows],
            degrees,
            is_candidate,
        ]

        features = np.zeros((1 + len(others) + 3 * len(self._ends), len(keys)), np.float32)
        votes, by_walk = features[0], features[1 + len(others) :].reshape(len(self._ends), 3, len(keys))
        for feature, values in zip(features[1:], others, strict=False):
            feature[:] = np.clip(values, -LARGEST, LARGEST, dtype=np.float64)
        discount = (1 / np.sqrt(1 + degrees)).astype(np.float32)
        for (amount, share, discounted), ends, scales, vote in zip(
            by_walk, self._ends, self._scales, (self._votes / self._votes.sum()).tolist(), strict=True
        ):
            amount[:] = reaching = values_at(ends, wanted)
            share[:] = reaching * scales[rows]
            discounted[:] = share * discount
            votes += vote * share
        return Described(features, is_candidate, view.new_odds * view.new_ends(view.edges, src, dst))

    def _voted(self, walks: Sequence[int], keep: int) -> tuple[Ints, Floats]:
        """A weighted sum of matrices is a product with their rows stacked."""
        chosen, count = list(walks), len(self.numbers)
        bounds, *entries = zip(*(self._ends[walk] for walk in chosen), strict=True)
        stacked = SparseRows.build(offsets(np.diff(bounds).ravel()), *map(np.concatenate, entries))
        rows = np.arange(len(chosen) * count).reshape(len(chosen), count).T.ravel()
        weights = (self._scales.T * self._votes)[:, chosen].ravel()
        found = product(SparseRows.build(len(chosen) * np.arange(count + 1), rows, weights), stacked, keep)
        return pair_keys(self.numbers[owners(found.bounds)], found.columns), found.values

    def _wanted(self, keys: Ints) -> tuple[Ints, SparseRows]:
        """Each pair's place among the sources, and the pairs as a matrix."""
        src, dst = split_keys(keys)
        rows = np.searchsorted(self.numbers, src)
        return rows, SparseRows.build(offsets(np.bincount(rows, minlength=len(self.numbers))), dst)


def best_keys(keys: Ints, values: Floats, count: int) -> Ints:
    """Of pair keys that are grouped by src, those with each one's greatest values."""
    return keys[best_of_rows(run_bounds(keys >> 32), values, min(count, len(keys)))]


def _greatest(rows: SparseRows) -> Floats:
    """Of each row, but far enough from 0 to divide by."""
    return np.maximum(np.maximum.reduceat(np.append(rows.values, 0), rows.bounds[:-1]), 1e-100)
