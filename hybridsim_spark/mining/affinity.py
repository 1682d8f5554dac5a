"""A similarity table as a symmetric matrix of affinities."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, offsets, owners, pair_keys, run_bounds, split_keys
from hybridsim_spark.core.arrow import Batches, flatten, lists
from hybridsim_spark.mining.points import point_blocks
from hybridsim_spark.runtime.spark.tasks import Keyed, Tasks
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.selection import Selection

ARCS = {"src": np.int32, "dst": np.int32, "score": np.float64}


def merged(src: Ints, dst: Ints, scores: Floats) -> tuple[Ints, Ints, Floats]:
    """Sort pairs, drop loops, and give a repeated pair the mean of its scores."""
    keys, scores = pair_keys(src, dst)[src != dst], scores[src != dst]
    order = np.lexsort((scores, keys))  # by score too, so that a sum does not depend on the order of the rows
    bounds = run_bounds(keys[order])
    return *split_keys(keys[order[bounds[:-1]]]), np.add.reduceat(scores[order], bounds[:-1]) / np.diff(bounds)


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
    def of_lists(cls, found: Lists, selection: Selection, tasks: Tasks, task_bytes: int) -> "Affinity":
        blocks = point_blocks(len(found.table), 0, 2 * found.rows, task_bytes)
        arcs = partial(_both_ways, found, selection, len(blocks[0]))
        keyed = tasks.keyed("mirror the pairs", arcs, found.blocks, "src int, dst int, score double")
        return cls._grouped(keyed, blocks, selection.distance, tasks)

    @classmethod
    def of_rows(cls, rows: DataFrame, size: int, distance: bool, tasks: Tasks, task_bytes: int) -> "Affinity":
        """Take src_number, dst_number and score."""
        blocks = point_blocks(size, 0, 2 * rows.count(), task_bytes)
        arcs = rows.selectExpr("score", "stack(2, src_number, dst_number, dst_number, src_number) as (src, dst)")
        keyed = Keyed(arcs.selectExpr(f"src div {len(blocks[0])} as key", *ARCS), tuple(ARCS))
        return cls._grouped(keyed, blocks, distance, tasks)

    @classmethod
    def _grouped(cls, arcs: Keyed, blocks: list[range], distance: bool, tasks: Tasks) -> "Affinity":
        parts, *counts = zip(*tasks.run("group the pairs by vertex", _group, blocks, arcs), strict=True)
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
        yield pa.record_batch({"src_number": numbers_in(block)[owners(rows.indptr)], "dst_number": rows.indices})

    def with_fit(self, groups: StoredTable, block: range) -> Part:
        """Each vertex's `group`, and its `fit`: the sum of its affinities within that group."""
        rows, own = self.rows(block), groups.slice(block)["group"].to_numpy()
        owner = owners(rows.indptr)
        within = groups.take(rows.indices, ["group"])["group"].to_numpy() == own[owner]
        fit = np.bincount(owner, rows.data * within, len(block)).astype(np.float64)
        return Part.write(pa.record_batch({"group": own, "fit": fit}))


def _both_ways(found: Lists, selection: Selection, span: int, block: range) -> Iterator[pa.RecordBatch]:
    scored = found.of(block)
    scores = Blend.of(selection.table, selection.content_weight)(scored)
    for src, dst in ((scored.src, scored.dst), (scored.dst, scored.src)):
        yield pa.record_batch({"key": src // span, "src": src, "dst": dst, "score": scores})


def _group(block: range, batches: Batches) -> tuple[Part, int, int, float]:
    listed = list(batches)
    columns = (np.concatenate([np.empty(0, kind), *(batch[name] for batch in listed)]) for name, kind in ARCS.items())
    src, dst, scores = merged(*columns)
    bounds = offsets(np.bincount(src - block.start, minlength=len(block)))
    part = Part.write(pa.record_batch({"dst": lists(bounds, dst), "score": lists(bounds, scores)}))
    return part, len(src), int(np.count_nonzero(scores > 0)), float(np.abs(scores).sum())
