"""A similarity table as a symmetric matrix of affinities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, owners
from hybridsim_spark.core.arrow import Batches, flatten
from hybridsim_spark.graph.grouping import Arcs, arc_schema, both_ways, by_vertex, shuffled_both_ways
from hybridsim_spark.mining.points import point_blocks
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock, Shuffle
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.selection import Selection


def symmetric(arcs: Batches) -> tuple[Ints, Ints, Floats]:
    """Sort `both_ways` of some pairs, drop loops, and give a repeated pair the mean of its scores."""
    grouped = Arcs((batch.filter(pc.invert(pc.is_nan(batch["score"]))) for batch in arcs), "score")
    kept = grouped.src != grouped.dst
    return grouped.src[kept], grouped.dst[kept], grouped.means("score")[kept]


def affinities(scores: Floats, mean_distance: float | None) -> Floats:
    """A similarity is its own affinity, unless it is negative. A distance d has exp(−d / mean d)."""
    return np.maximum(scores, 0) if mean_distance is None else np.exp(-scores / (mean_distance or 1))


@dataclass(frozen=True)
class Affinity:
    table: StoredTable  # by vertex: each `dst` that it is paired with in either direction, and their mean `score`
    blocks: tuple[range, ...]
    entries: int
    positive: int  # entries whose affinity is above 0
    mean_distance: float | None  # None for similarities

    @classmethod
    def of_lists(cls, found: Lists, selection: Selection, runner: Runner, task_bytes: int) -> "Affinity":
        blocks = point_blocks(len(found.table), 0, 2 * found.rows, task_bytes)
        mirror, reads = partial(_mirrored, found, selection, blocks), [OwnBlock(found.table)]
        arcs = runner.shuffle("mirror the pairs", mirror, found.blocks, arc_schema("score"), reads=reads)
        return cls._grouped(arcs, blocks, selection.distance, runner)

    @classmethod
    def of_rows(cls, rows: StoredTable, size: int, distance: bool, runner: Runner, task_bytes: int) -> "Affinity":
        """Take src, dst and score. A score of NaN is no pair."""
        blocks = point_blocks(size, 0, 2 * len(rows), task_bytes)
        return cls._grouped(shuffled_both_ways(runner, rows, blocks, "score"), blocks, distance, runner)

    @classmethod
    def _grouped(cls, arcs: Shuffle, blocks: list[range], distance: bool, runner: Runner) -> "Affinity":
        parts, *counts = zip(*runner.map("group the pairs by vertex", _group, blocks, rows=[arcs]), strict=True)
        entries, positive, total = map(sum, counts)
        mean = total / max(1, entries) if distance else None
        return cls(StoredTable.of(parts), tuple(blocks), entries, entries if distance else positive, mean)

    @property
    def size(self) -> int:
        return len(self.table)

    def rows(self, block: range) -> sparse.csr_array:
        """A (block, n) matrix with an entry for each pair, even where its affinity is 0."""
        rows = self.table.slice(block)
        (bounds, dst), weights = flatten(rows["dst"]), affinities(flatten(rows["score"])[1], self.mean_distance)
        return sparse.csr_array((weights, dst, bounds.astype(np.int32)), (len(block), self.size))

    def pairs(self, block: range) -> Iterator[pa.RecordBatch]:
        rows = self.rows(block)
        yield pa.record_batch({"src": numbers_in(block)[owners(rows.indptr)], "dst": rows.indices})

    def with_fit(self, groups: StoredTable, block: range) -> Part:
        """Each vertex's `group`, and its `fit`: the sum of its affinities within that group."""
        rows, own = self.rows(block), groups.slice(block)["group"].to_numpy()
        owner = owners(rows.indptr)
        within = groups.values(rows.indices, "group") == own[owner]
        fit = np.bincount(owner, rows.data * within, len(block)).astype(np.float64)
        return Part.write(pa.record_batch({"group": own, "fit": fit}))


def _mirrored(found: Lists, selection: Selection, blocks: Sequence[range], block: range) -> Batches:
    scored = found.of(block)
    scores = Blend.of(selection.table, selection.content_weight)(scored)
    return both_ways(blocks, {"src": scored.src, "dst": scored.dst, "score": scores})


def _group(block: range, batches: Batches) -> tuple[Part, int, int, float]:
    src, dst, scores = symmetric(batches)
    part = Part.write(by_vertex(block, src, dst=dst, score=scores))
    return part, len(src), int(np.count_nonzero(scores > 0)), float(np.abs(scores).sum())
