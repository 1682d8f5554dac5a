"""Buckets for dense content: overlapping k-means cells, in two levels where they are large, as in PiPNN."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, groups, pair_keys
from hybridsim_spark.kernels.buckets import compare_dense
from hybridsim_spark.kernels.kmeans import centres_of, nearest
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.kernels.leaders import PLACES, Leaders
from hybridsim_spark.kernels.quantized import Quantized, origin_of
from hybridsim_spark.measures.products import as_columns, rectangle, squares_of
from hybridsim_spark.measures.scorer import Space
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.search.buckets import Blocking, BucketJoin, Members, sample_below

CELL, LEAF, LARGEST_LEAF = 100, 2000, PLACES  # vertices: least for a centre; in a cell within a cell; most to compare
INNER_PROBES = 2  # cells that a vertex joins within a large cell
ROUNDS, INNER_ROUNDS = 3, 1  # of k-means
SAMPLED_PER_CELL, SAMPLED_FOR_AXES = 30, 20_000
ENERGY, LEAST_AXES, MOST_AXES = 0.9, 96, 2048


def sketches(rows: Floats, origin: Floats) -> pa.RecordBatch:
    """Points are taken from an origin among them, or float32 would lose large, close ones."""
    return as_columns((rows - origin).astype(np.float32))


class Centres(NamedTuple):
    """The cells lie in the space of the sketches' main axes, where finding the nearest costs a fraction."""

    axes: Part
    points: Part

    @classmethod
    def fit(cls, table: StoredTable, space: Space, count: int, seed: int) -> "Centres":
        chosen = sample_below(len(table), SAMPLED_PER_CELL * count + 100, seed)
        turns = 1 + len(chosen) // SAMPLED_FOR_AXES
        samples = (rectangle(table.take(chosen[turn::turns])["weights"], space.width) for turn in range(turns))
        axes = _main_axes(first := next(samples))
        points = centres_of(
            np.vstack([rows @ axes.T for rows in chain([first], samples)]),
            count,
            ROUNDS,
            seed,
            spherical=space.kind == "directions",
        )
        return cls(Part.write(as_columns(axes)), Part.write(as_columns(points)))

    def nearest(self, rows: Floats, count: int) -> Ints:
        axes = rectangle(self.axes.read()["weights"], rows.shape[1])
        return nearest(rows @ axes.T, rectangle(self.points.read()["weights"], len(axes)), count)


def _main_axes(sample: Floats) -> Floats:
    """The right singular vectors that hold most of the energy, as rows. The first may be only the mean."""
    if sample.shape[1] <= LEAST_AXES:
        return np.eye(sample.shape[1], dtype=np.float32)
    if sample.shape[1] > MOST_AXES:  # first to the span of some rows, as the rest costs the cube of the width
        span = np.linalg.qr(sample[:: -(-len(sample) // MOST_AXES)].T)[0].T
        return _main_axes(sample @ span.T) @ span
    energies, axes = np.linalg.eigh(np.matmul(sample.T, sample, dtype=np.float64))
    count = 1 + np.count_nonzero(np.cumsum(energies[:-1]) > (1 - ENERGY) * energies[:-1].sum())
    return axes.T[::-1][: max(count, LEAST_AXES)].astype(np.float32)


@dataclass
class KMeansCells(Blocking):
    """A vertex joins its nearest cells. The proxy is the product of two directions, or −½ two points' squared gap."""

    table: StoredTable
    space: Space
    centres: Centres
    probes: int
    largest: int
    seed: int

    name = "k-means cells"
    floor = -np.inf

    @property
    def member_bytes(self) -> int:  # type: ignore[override]
        return 64  # the rows are gathered cell by cell

    def assign(self, numbers: Ints) -> Members:
        cells = self.centres.nearest(self._rows(numbers), self.probes)
        place = pair_keys(cells[:, 0], cells[:, min(1, cells.shape[1] - 1)])
        return Members(cells.ravel(), np.repeat(place, cells.shape[1]), np.repeat(numbers, cells.shape[1]))

    def compare(self, numbers: Ints, bounds: Ints, join: BucketJoin) -> Leaders:
        leaves = [leaf for start, stop in pairwise(bounds) for leaf in self._leaves(numbers[start:stop])]
        roles, gaps = join.rules.roles(np.concatenate(leaves)), self.space.kind == "points"
        leaders, start = join.leaders(len(roles.numbers)), 0
        for leaf in leaves:
            origin = origin_of(rows := self._rows(leaf))
            rounded, shift = Quantized.of(rows, origin, gaps=gaps), 0.0 if gaps else float(origin @ origin)
            rounded.biases[:] -= shift / 2  # what all products share would take up their few significant bits
            compare_dense(rounded, rounded.panels(WIDTH), roles, start, start + len(leaf), shift, leaders)
            start += len(leaf)
        return leaders

    def proxies(self, src: Ints, dst: Ints) -> Floats:
        one, other = self._rows(src), self._rows(dst)
        return np.einsum("ij,ij->i", one, other) if self.space.kind == "directions" else -squares_of(one - other) / 2

    def probes_to_meet(self, src: Ints, dst: Ints) -> Ints:
        """How many cells the two ends of each pair must join to share one; `probes` if that is too few."""
        one, other = (self.centres.nearest(self._rows(ends), self.probes) for ends in (src, dst))
        ranks = 1 + np.arange(one.shape[1])
        return np.where(one[:, :, None] == other[:, None], np.maximum.outer(ranks, ranks), self.probes).min(axis=(1, 2))

    def _rows(self, numbers: Ints) -> Floats:
        return rectangle(self.table.take(numbers)["weights"], self.space.width)

    def _leaves(self, numbers: Ints) -> Iterator[Ints]:
        """Cut a large cell into overlapping cells of its own, and those that are still large into pieces."""
        if len(numbers) <= LARGEST_LEAF:
            yield numbers
            return
        rows, count = self._rows(numbers), INNER_PROBES * len(numbers) // LEAF
        centres = centres_of(rows, count, INNER_ROUNDS, self.seed, spherical=self.space.kind == "directions")
        cells = nearest(rows, centres, INNER_PROBES)
        for _, entries in groups(cells.ravel()):
            yield from np.array_split(numbers[entries // cells.shape[1]], -(-len(entries) // LARGEST_LEAF))


def cell_count(size: int) -> int:
    """So many that finding a vertex's cells costs about as much as comparing within them."""
    return max(1, min(size // CELL, 5 * math.isqrt(size)))


def largest_cell(width: int, task_bytes: int) -> int:
    return max(64, task_bytes // 8 // (4 * width + 400))
