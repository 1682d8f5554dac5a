"""Carrying lists over from an earlier day.

A stored top-k list is always the head of its vertex's whole ranking: k places, and perhaps some spare ones. So its last
pair is a *boundary* that no unlisted pair passes, unless it has an affected end. A vertex that still has k pairs within
its boundary need only meet the affected vertices. The others, and the affected ones, are *open*: they meet all.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Flags, Floats, Ints, numbers_in, run_bounds
from hybridsim_spark.index.differences import ABSENT, Affected, Renumbering
from hybridsim_spark.kernels.topk import SLACK
from hybridsim_spark.runtime.blocks import even_blocks
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.costs import SKEW, scoring_tasks
from hybridsim_spark.scoring.lists import Lists, Scored
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.pairs import score_pairs
from hybridsim_spark.scoring.rules import Flagged, Rules
from hybridsim_spark.scoring.selection import Selection, lowered

PROBES = 64  # in each block: unaffected pairs that are scored again, as a check


@dataclass(frozen=True)
class Carried:
    """The earlier pairs that are still allowed, with today's numbers and scores."""

    lists: Lists  # also, by vertex: whether it is `open`, and the `closeness` and `last` partner of its boundary
    open: int
    sound: bool  # do some unaffected pairs, scored again, get their stored scores?

    @property
    def is_open(self) -> Flagged:
        return Flagged(self.lists.table, "open")

    def floors(self, numbers: Ints) -> Floats:
        """The least closeness at which a pair can enter each vertex's list."""
        return lowered(self.lists.table.values(numbers, "closeness"))


@dataclass(frozen=True)
class Carrying:
    earlier: Lists
    renumbering: Renumbering
    affected: Affected
    graph: Graph
    rules: Rules
    selection: Selection  # without spare places

    def run(self, runner: Runner) -> Carried:
        size = self.graph.size
        each = (self.selection.k or SKEW * self.earlier.rows / size) + 1
        blocks = even_blocks(size, scoring_tasks(self.graph, size, each, runner.cores))
        reads = [self.earlier, self.renumbering, self.affected, self.graph, self.rules]
        found = runner.map("carry the lists over", self._carry, blocks, reads=reads)
        parts, rows, sources, open, sound = zip(*found, strict=True)
        return Carried(Lists(StoredTable.of(parts), tuple(blocks), sum(rows), sum(sources)), sum(open), all(sound))

    def _carry(self, block: range) -> tuple[Part, int, int, int, bool]:
        back, forth, k = self.renumbering.back(numbers_in(block)), self.renumbering.forth, self.selection.k
        old = self.earlier.of(back[back != ABSENT])
        pairs, sound = self._rescored(old._replace(src=forth(old.src), dst=forth(old.dst)))
        ranked_by = "itself" if self.selection.table == "content" else "neighborhood"
        open = self.affected.table.values(numbers_in(block), ranked_by)
        closeness, last = np.full(len(block), -np.inf), np.zeros(len(block), np.int32)
        if k:
            sound &= not np.any((np.diff(self.selection.ranking(old)) > 0) & (np.diff(old.src) == 0))  # best first
            bounds = run_bounds(old.src)
            ends = old.take(bounds[1:][np.diff(bounds) >= k] - 1)  # a shorter list holds all that there is
            rows = forth(ends.src) - block.start
            # Ties go by number, so a removed partner's place is taken by the vertex before it.
            last[rows] = self.renumbering.earlier.values(ends.dst, "at_or_before")
            closeness[rows] = self.selection.ranking(ends)
            within = _within(self.selection, pairs, closeness[pairs.src - block.start], last[pairs.src - block.start])
            open[rows] |= np.bincount(pairs.src[within] - block.start, minlength=len(block))[rows] < k
            closeness[open] = -np.inf
        stored = pairs.as_lists(block)
        for name, column in {"open": open, "closeness": closeness, "last": last}.items():
            stored = stored.append_column(name, pa.array(column))
        return Part.write(stored), len(pairs.src), len(run_bounds(pairs.src)) - 1, int(open.sum()), sound

    def _rescored(self, pairs: Scored) -> tuple[Scored, bool]:
        pairs, affected = pairs.take(pairs.dst != ABSENT), Flagged(self.affected.table, "neighborhood")
        touched = affected(pairs.src) | affected(pairs.dst)
        clean = np.flatnonzero(~touched)
        probes = clean[:: 1 + len(clean) // PROBES]
        stale = np.append(probes, np.flatnonzero(touched))
        fresh, sound = score_pairs(self.graph, pairs.src[stale], pairs.dst[stale]), True
        for column, values in zip(pairs[2:], fresh[2:], strict=True):
            if column is not None and values is not None:
                sound &= np.allclose(column[probes], values[: len(probes)], rtol=SLACK, atol=SLACK)
                column[stale] = values
        kept = np.ones(len(pairs.src), bool)
        kept[stale] = self.rules.allow(fresh.src, fresh.dst) & (self.selection.closeness(fresh) >= self.selection.floor)
        return pairs.take(kept), sound


def trimmed(runner: Runner, lists: Lists, selection: Selection, carried: Carried | None = None) -> tuple[Lists, Lists]:
    """Return lists without any pairs past their boundaries, for the index, and without spare places, for the table."""
    reads = [OwnBlock(own.table) for own in (lists, carried and carried.lists) if own]
    found = runner.map("trim the lists", partial(_trim, lists, selection, carried), lists.blocks, reads=reads)
    deep, shown = (
        Lists(StoredTable.of(parts), lists.blocks, sum(part_rows), lists.sources)
        for parts, part_rows in (zip(*side, strict=True) for side in zip(*found, strict=True))
    )
    return deep, shown


def _trim(lists: Lists, selection: Selection, carried: Carried | None, block: range) -> list[tuple[Part, int]]:
    pairs = lists.of(block)
    if carried:
        boundaries = carried.lists.table.take(numbers_in(block), ["closeness", "last"]).columns
        pairs = pairs.take(
            _within(selection, pairs, *(side.to_numpy()[pairs.src - block.start] for side in boundaries))
        )
    return [(Part.write(kept.as_lists(block)), len(kept.src)) for kept in (pairs, pairs.first(selection.k))]


def _within(selection: Selection, pairs: Scored, closeness: Floats, last: Ints) -> Flags:
    rounded = selection.ranking(pairs)
    return (rounded > closeness) | ((rounded == closeness) & (pairs.dst <= last))
