"""Introductions that follow from the edges and from the lists so far."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from hybridsim_spark.arrays import Floats, Ints, groups, pair_keys, scramble, split_keys
from hybridsim_spark.engine.blocks import Blocks
from hybridsim_spark.engine.layout import Layout
from hybridsim_spark.engine.selection import Selection
from hybridsim_spark.lsh.introductions import Allowance, Dropped, Members, introduce, members
from hybridsim_spark.lsh.lists import Ranked
from hybridsim_spark.measures import Corpus
from hybridsim_spark.spark.post import Letter, Mail


def followers(corpus: Corpus, blocks: Blocks) -> Mail:
    """To the slice of each u, the pairs (u, w) where u is a neighbour of w, with u's share of w's mean."""
    shares = corpus.edges.shares(corpus.vertices)
    post = blocks.post
    return post.keep(post.deliver(_gather, blocks.layout.slices, post.scan(shares, partial(_sort, blocks.layout))))


def _sort(layout: Layout, batch: pa.RecordBatch) -> Iterator[Letter]:
    owner, other, share = (column.to_numpy() for column in batch.columns)
    for slice_, rows in groups(layout.slice_of(other)):
        yield Letter("followers", slice_, Ranked(pair_keys(other[rows], owner[rows]), share[rows]))


def _gather(slice_: int, parts: Iterable[Ranked]) -> Iterator[Letter]:
    yield Letter("followers", slice_, Ranked.union(list(parts)))


@dataclass(frozen=True)
class Leads:
    """Each method is a slice's handler, in which every vertex u of the slice hosts a group or two."""

    layout: Layout
    selection: Selection
    width: int  # how many partners a vertex passes on
    seed: int

    def around(self, slice_: int, following: Iterable[Ranked]) -> Iterator[Letter]:
        """Linked vertices tend to be alike, and so do those with a neighbour in common."""
        arcs = Ranked.union(list(following))
        circle = self._members(slice_, arcs, 0.3, itself=1.0)
        yield from introduce(self.layout, circle, self._members(slice_, self._some(arcs, self.width), 0.3, itself=1.0))

    def descend(self, slice_: int, lists: Iterable[Ranked]) -> Iterator[Letter]:
        """A partner's partner may be a partner."""
        known = Ranked.union(list(lists))
        best = known.top(self.width)
        yield from introduce(self.layout, self._alike(slice_, known), self._alike(slice_, best))
        yield from self._allowance(slice_, known)

    def borrow(self, slice_: int, near: list[Ranked], lists: Iterable[Ranked]) -> Iterator[Letter]:
        """A vertex with like content has like partners."""
        best = Ranked.union(list(lists)).top(self.width)
        yield from introduce(self.layout, self._alike(slice_, Ranked.union(near)), self._alike(slice_, best))

    def extend(self, slice_: int, near: list[Ranked], following: Iterable[Ranked]) -> Iterator[Letter]:
        """Extend content pairs along one edge. A pair's votes are its score with all other content scores as 0."""
        own, forward, backward = map(abs, self.selection.blend)
        known, arcs = Ranked.union(near), Ranked.union(list(following))
        hosts = self._alike(slice_, known, itself=1.0)

        # Through a hub, only some followers are passed on: those whose mean it weighs most in.
        passed = self._some(arcs, 4 * self.width)
        yield from introduce(self.layout, hosts, self._members(slice_, passed, forward * passed.closeness, itself=own))
        yield Letter("introductions", 0, Dropped("followers_of_hubs", len(arcs.keys) - len(passed.keys)))
        if backward:
            closest = self._alike(slice_, known.top(self.width), itself=1.0)
            yield from introduce(self.layout, self._members(slice_, arcs, backward * arcs.closeness), closest)
        yield from self._allowance(slice_, known)

    def _some(self, arcs: Ranked, most: int) -> Ranked:
        """The arcs of greatest share. Among equal shares, each round takes others."""
        jitter = 1 + 1e-3 * scramble(arcs.keys, self.seed) / 2.0**64
        chosen = Ranked(arcs.keys, arcs.closeness * jitter)
        return chosen.top(most)

    def _allowance(self, slice_: int, known: Ranked) -> Iterator[Letter]:
        """Under a threshold, a vertex that has many pairs is likely to have many more."""
        if not self.selection.k:
            numbers = self.layout.numbers_of(slice_)
            rows = split_keys(known.selected(self.selection).keys)[0] - self.layout.slice_starts[slice_]
            yield Letter("introductions", slice_, Allowance(3 * np.bincount(rows, minlength=len(numbers))))

    def _alike(self, slice_: int, ranked: Ranked, itself: float = 0.0) -> Members:
        similarity = ranked.closeness + self.selection.distance  # a distance with lsh is 1 − s
        return self._members(slice_, ranked, np.maximum(similarity, 1e-6), itself)

    def _members(self, slice_: int, ranked: Ranked, weights: Floats | float, itself: float = 0.0) -> Members:
        """One group for each vertex of the slice: its partners, and itself if that has a weight."""
        numbers, first = self.layout.numbers_of(slice_), self.layout.slice_starts[slice_]
        src, dst = split_keys(ranked.keys)
        group: Ints = src - first
        weights = np.broadcast_to(weights, len(dst))
        if itself:
            places = np.searchsorted(src, numbers)
            group, dst = np.insert(group, places, numbers - first), np.insert(dst, places, numbers)
            weights = np.insert(weights, places, itself)
        return members(group, dst, weights, (len(numbers), self.layout.size))
