"""The two ends of the blocked pairwise join: candidates within a bucket, and their merge by vertex.

A sweep knows only half of a symmetric score, which is (H(v, w) + H(w, v)) / 2. It follows Fagin's threshold
algorithm: each vertex keeps the best few of its row of H and of its column. A pair on neither list scores at
most the mean of their least values, the *cutoff*. Once the listed pairs are scored exactly, a vertex whose k-th
score reaches its cutoff is *settled*. A route in float32 is checked in the same way, with its one list.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import (
    Flags,
    Floats,
    Ints,
    block_of,
    distinct,
    frozen,
    numbers_in,
    pair_keys,
    split_keys,
)
from hybridsim_spark.graph.grouping import PAIRS
from hybridsim_spark.kernels import topk
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.kernels.tiling import Strip
from hybridsim_spark.kernels.topk import EMPTY, Heaps, Roles, lowered
from hybridsim_spark.scoring.lists import Scored
from hybridsim_spark.scoring.routes import Route
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection

UNRANKED = -1  # the side of a pair that is on no list, and is scored in any case
BATCH_PAIRS = 1_000_000


class Candidates(NamedTuple):
    """Pairs to be scored, sorted by src and dst."""

    src: Ints
    dst: Ints
    cutoffs: Floats | None = None  # for each vertex of the block: the most that an unlisted pair can score


@dataclass(frozen=True)
class Proposals:
    """What buckets send to the merge: pairs, each with its value on one of its source's lists, the `side`."""

    blocks: Sequence[range]  # that merge
    dtype: type = np.float64

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*PAIRS, ("side", pa.int8()), ("value", pa.from_numpy_dtype(self.dtype))])

    def of(self, src: Ints, dst: Ints, side: int = UNRANKED, values: Floats | None = None) -> Iterator[pa.RecordBatch]:
        for first in range(0, len(src), BATCH_PAIRS):
            rows, count = slice(first, first + BATCH_PAIRS), min(BATCH_PAIRS, len(src) - first)
            columns = {
                "key": block_of(self.blocks, src[rows]),
                "src": src[rows].astype(np.int32, copy=False),
                "dst": dst[rows].astype(np.int32, copy=False),
                "side": np.full(count, side, np.int8),
                "value": np.zeros(count, self.dtype) if values is None else values[rows].astype(self.dtype),
            }
            yield pa.record_batch(columns)


def merged(
    block: range,
    sources: Ints,
    batches: Iterable[pa.RecordBatch],
    sides: int,
    depth: int,
    *,
    dtype: type = np.float64,
    repeats: bool = False,
    listed: Iterable[Ints] = (),
) -> tuple[Ints, list[Heaps]]:
    """Merge a block's proposals with `listed` keys. Return all candidates' keys, and the heaps of each side."""
    heaps = [Heaps.empty(np.ones(len(sources), bool), depth, -np.inf, dtype) for _ in range(sides)]
    rows, keys = np.zeros(len(block), np.int32), [np.empty(0, np.int64), *listed]
    rows[sources - block.start] = np.arange(len(sources))
    for batch in batches:
        src, dst, side, values = (batch[name].to_numpy() for name in ("src", "dst", "side", "value"))
        for which in range(side.min(initial=0), side.max(initial=UNRANKED) + 1):
            on = side == which
            on = slice(None) if on.all() else on
            if which == UNRANKED:
                keys.append(distinct(pair_keys(src[on], dst[on])))
            else:
                topk.push_pairs(heaps[which], rows[src[on] - block.start], frozen(dst[on]), frozen(values[on]), repeats)
    keys += [pair_keys(sources[owner], partner) for owner, partner, _ in map(Heaps.entries, heaps)]
    return distinct(np.concatenate(keys)), heaps


@dataclass(frozen=True)
class Shortlisting:
    """Finds, for every source, candidates among which are all its selected pairs, or knows that it has not."""

    route: Route
    rules: Rules
    selection: Selection
    depth: int  # of each list; 0 where a threshold alone selects
    proposals: Proposals
    floors: Callable[[Ints], Floats] | None = None  # for a top-k: the least closeness that each vertex has a use for

    def propose(self, queries: Ints, targets: Ints, triangle: bool) -> Iterator[pa.RecordBatch]:
        if len(queries) and len(targets):
            near = self.rules.roles(self.route.arranged(queries))
            far = near if triangle else self.rules.roles(targets, with_links=not self.depth)
            yield from (self._best if self.depth else self._above_floor)(near, far, triangle)

    def merge(self, block: range, batches: Iterable[pa.RecordBatch]) -> Candidates:
        numbers, sides = numbers_in(block), bool(self.depth) + (self.route.two_sided and bool(self.depth))
        sources = numbers[self.rules.roles(numbers, with_links=False).is_source]
        keys, heaps = merged(block, sources, batches, sides, self.depth)
        if not heaps or not (self.route.narrow or self.route.two_sided):
            return Candidates(*split_keys(keys))
        full = np.array([side.partners[:, 0] != EMPTY for side in heaps])
        least = np.where(full, [side.values[:, 0] for side in heaps], self._floor_of(sources))
        cutoffs = np.full(len(block), -np.inf)
        cutoffs[sources - block.start] = np.where(full.any(axis=0), least.mean(axis=0), -np.inf)
        if self.route.name == "sweep" and self.route.graph.scorer.best is not None:  # which settles equal contents
            np.minimum(cutoffs, self.selection.sign * self.route.graph.scorer.best, out=cutoffs)
        return Candidates(*split_keys(keys), cutoffs)

    def _floor_of(self, numbers: Ints) -> Any:
        return np.maximum(self.floors(numbers), self.selection.floor) if self.floors else self.selection.floor

    def _lowered(self, floor: Any) -> Any:
        """So that a filter can keep too much but never too little."""
        relative, absolute = self.route.error
        return floor - absolute - np.where(floor > -np.inf, abs(floor), 0) * (relative + 1e-6 * self.route.narrow)

    def _best(self, near: Roles, far: Roles, triangle: bool) -> Iterator[pa.RecordBatch]:
        route, (relative, absolute) = self.route, self.route.error
        rows = Heaps.empty(near.is_source, self.depth, self._lowered(self._floor_of(near.numbers)), route.dtype)
        columns = rows
        if not triangle:
            depth, floor = self.depth if route.square else 1, self._lowered(self._floor_of(far.numbers))
            columns = Heaps.empty(far.is_source & route.square, depth, floor, route.dtype)
        for found in route.reaching(near.numbers, far.numbers, triangle, (rows.cutoffs, columns.cutoffs)):
            if isinstance(found, Strip):
                first, count = found.queries.start, found.queries.stop - found.queries.start
                topk.push_strip(found.values, first, count, near, rows, found.targets.start, far, columns, triangle)
            else:
                topk.push_cells(found, near, rows, far, columns, triangle)
        for side, roles, heaps in [(0, near, rows), (int(route.two_sided), far, columns)][: 2 - triangle]:
            owner, partner, values = heaps.entries()
            bounds = values.astype(np.float64) * (1 + relative) + absolute
            yield from self.proposals.of(roles.numbers[owner], partner, side, bounds)

    def _above_floor(self, near: Roles, far: Roles, triangle: bool) -> Iterator[pa.RecordBatch]:
        """Of two halves, at least one reaches a floor that their mean reaches."""
        floor = float(self._lowered(self.selection.floor))
        cutoffs: Floats = np.full(max(len(near.numbers), len(far.numbers)) + WIDTH, floor, self.route.dtype)
        for found in self.route.reaching(near.numbers, far.numbers, triangle, (cutoffs, cutoffs)):
            asked, others = _at_least(found, floor)
            if not len(asked):
                continue
            ends = [(near, asked), (far, others)]
            for (one, rows), (other, columns) in [ends, ends[::-1]][: 1 + self.route.square]:
                kept = topk.allowed(one, rows, other, columns)
                yield from self.proposals.of(one.numbers[rows[kept]], other.numbers[columns[kept]])


def _at_least(found: Strip | np.ndarray, floor: float) -> tuple[Ints, Ints]:
    """The queries and the targets of the cells that reach a floor."""
    if not isinstance(found, Strip):
        kept = found["value"] >= floor
        return found["query"][kept], found["target"][kept]
    rows, columns = topk.cells_at_least(found.values, found.queries.stop - found.queries.start, floor)
    return columns + np.int32(found.queries.start), rows + np.int32(found.targets.start)


def unsettled(block: range, cutoffs: Floats, chosen: Scored, selection: Selection) -> Flags:
    """Mark the vertices whose lists may lack a pair that is closer than their k-th."""
    kth = selection.kth(block, chosen, -np.inf)
    full = kth > -np.inf
    kth[full] += (kth[full] - lowered(kth[full])) / 2  # as far as rounding to a tie may have raised a cutoff
    kth = np.maximum(kth, selection.floor)
    return (cutoffs > kth) | ((cutoffs == kth) & (cutoffs > -np.inf))
