"""Hiding edges, to see whether they can be found again."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Flags, Ints, draws, offsets, owners, pair_keys, split_keys
from hybridsim_spark.core.arrow import flatten, lists
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable


class Fold(NamedTuple):
    """The edges whose seeded draw, between 0 and 1 and the same from either end, is from `low` up to `high`.

    It may also take some vertices whole, with all their edges, so that they look like new ones.
    """

    seed: int
    low: float
    high: float
    whole: float = 0.0  # the share of the vertices that it takes
    among: int = 2**31 - 1  # of those below this number

    def holds(self, src: Ints, dst: Ints) -> Flags:
        drawn = draws(pair_keys(np.minimum(src, dst), np.maximum(src, dst)), self.seed)
        held = (self.low <= drawn) & (drawn < self.high)
        return held | self._takes(src) | self._takes(dst) if self.whole else held

    def _takes(self, numbers: Ints) -> Flags:
        return (numbers < self.among) & ((draws(numbers, self.seed + 3) - self.low) % 1 < self.whole)

    def hides(self, edges: Edges, numbers: Ints, *, either_way: bool = False) -> Ints:
        """The pair keys of some vertices and the neighbours that they lose with this fold.

        With `either_way`, a directed edge also counts at the end for which it makes no neighbour.
        """
        links = edges.links(numbers)
        src, dst = numbers[owners(links.indptr)], links.indices
        return pair_keys(src, dst)[self.holds(src, dst) & (either_way | (links.data > 0))]


def count_found(sources: Ints, hidden: Ints, listed: Ints) -> Ints:
    """For each of the ascending sources, count its hidden pair keys that are also listed."""
    src, _ = split_keys(hidden[np.isin(hidden, listed)])
    return np.bincount(np.searchsorted(sources, src), minlength=len(sources))


def without(edges: Edges, folds: Sequence[Fold], runner: Runner) -> list[Edges]:
    """For each fold, the edges outside it."""
    blocks = runner.map(
        "hide some edges", partial(_without, edges, folds), edges.table.blocks, reads=[OwnBlock(edges.table)]
    )
    found = []
    for pieces in zip(*blocks, strict=True):
        parts, arcs, isolated = zip(*pieces, strict=True)
        found.append(Edges(StoredTable.of(parts), sum(arcs) // 2, sum(isolated)))
    return found


def without_any(edges: Edges, runner: Runner) -> Edges:
    return without(edges, [Fold(0, 0, 1)], runner)[0] if edges.count else edges


def _without(edges: Edges, folds: Sequence[Fold], block: range) -> list[tuple[Part, int, int]]:
    rows, first = edges.table.slice(block), block.start
    (bounds, others), weights = flatten(rows["other"]), flatten(rows["weight"])[1]
    own, found = owners(bounds), []
    for fold in folds:
        kept = ~fold.holds(first + own, others)
        left = offsets(np.bincount(own[kept], minlength=len(rows)))
        columns = {name: lists(left, flatten(rows[name])[1][kept]) for name in rows.schema.names}
        isolated = np.count_nonzero(np.bincount(own[kept & (weights > 0)], minlength=len(rows)) == 0)
        found.append((Part.write(pa.record_batch(columns)), int(left[-1]), int(isolated)))
    return found
