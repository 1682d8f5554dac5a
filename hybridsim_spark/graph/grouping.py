"""Grouping pairs by vertex: each pair goes to the blocks of both of its ends, where its repeats are merged."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, block_of, offsets, pair_keys, run_bounds, split_keys
from hybridsim_spark.core.arrow import Batches, columns_of, lists
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import Shuffle
from hybridsim_spark.runtime.storage import Part, StoredTable

PAIRS = pa.schema({"src": pa.int32(), "dst": pa.int32()})


def arc_schema(*values: str) -> pa.Schema:
    """A pair from one of its ends. It is `outward` if that end was its src."""
    return pa.schema([*PAIRS, ("outward", pa.bool_()), *((name, pa.float64()) for name in values)])


def both_ways(blocks: Sequence[range], pairs: Mapping[str, Any]) -> Batches:
    """Key columns of src, dst and any values, as arcs."""
    for src, dst in (("src", "dst"), ("dst", "src")):
        near = np.asarray(pairs[src])
        arcs = {
            "key": block_of(blocks, near),
            "src": near,
            "dst": pairs[dst],
            "outward": np.full(len(near), src == "src"),
        }
        yield pa.record_batch(dict(pairs) | arcs)


def keyed_by(blocks: Sequence[range], column: str, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Send each row to the block of the vertex in one of its columns."""
    return rows.append_column("key", pa.array(block_of(blocks, rows[column].to_numpy())))


def shuffled_by(runner: Runner, rows: StoredTable, blocks: Sequence[range], schema: pa.Schema) -> Shuffle:
    """A stored table's rows, each to the block of the vertex in its first column."""
    return runner.shuffle(
        "share out the rows", lambda part: [keyed_by(blocks, schema.names[0], part.read())], rows.parts, schema
    )


def shuffled_both_ways(runner: Runner, pairs: StoredTable, blocks: Sequence[range], *values: str) -> Shuffle:
    def mirror(part: Part) -> Batches:
        rows = part.read()
        return both_ways(blocks, {name: rows[name] for name in ("src", "dst", *values)})

    return runner.shuffle("mirror the pairs", mirror, pairs.parts, arc_schema(*values))


class Arcs:
    """Arcs that are sorted by src and dst, of which `src` and `dst` have each distinct one."""

    def __init__(self, batches: Batches, *values: str) -> None:
        kinds = {"src": np.int32, "dst": np.int32, "outward": np.bool_, **dict.fromkeys(values, np.float64)}
        src, dst, *columns = columns_of(batches, **kinds)
        keys = pair_keys(src, dst)
        # By value too, so that a sum does not depend on the order of the rows.
        order = np.lexsort((~columns[0], columns[1], keys)) if values else np.argsort(keys)
        self._bounds = run_bounds(keys[order])
        self.src, self.dst = split_keys(keys[order[self._bounds[:-1]]])
        self.repeats = np.diff(self._bounds)
        self.columns = {name: column[order] for name, column in zip(["outward", *values], columns, strict=True)}

    def merged(self, merge: np.ufunc, values: np.ndarray) -> np.ndarray:
        """One value for each distinct arc, from one for each of its repeats."""
        return merge.reduceat(values, self._bounds[:-1])

    def means(self, name: str) -> Floats:
        return self.merged(np.add, self.columns[name]) / self.repeats


def by_vertex(block: range, src: Ints, **columns: np.ndarray) -> pa.RecordBatch:
    """A row of lists for each vertex of the block, from values that are grouped by src."""
    bounds = offsets(np.bincount(src - block.start, minlength=len(block)))
    return pa.record_batch({name: lists(bounds, values) for name, values in columns.items()})
