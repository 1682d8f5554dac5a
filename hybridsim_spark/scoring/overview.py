"""A table at a glance: how concentrated its lists are, and its closest rows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, run_bounds
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.grouping import keyed_by
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.output import Layout

COMMONEST, CLOSEST = 5, 16
PLACES = pa.schema({"dst": pa.int32(), "places": pa.int32()})


class _Block(NamedTuple):
    commonest: pa.RecordBatch  # of its vertices: the `id`, and the `rows` that it is the dst of
    isolated: int
    isolated_places: int
    closest: pa.RecordBatch  # of its lists' rows
    ranking: Floats  # of those


def overview(
    runner: Runner, layout: Layout, vertices: Vertices, edges: Edges, lists: Lists
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return what the report says of the concentration, and a few of the closest rows."""
    blocks, own = lists.blocks, OwnBlock(lists.table)
    places = runner.shuffle("count the places", partial(_places, lists), blocks, PLACES, reads=[own])
    summarise, reads = (
        partial(_summarise, layout, vertices, edges, lists),
        [own, OwnBlock(edges.table), layout.read_of(vertices)],
    )
    found = runner.map("overview", summarise, blocks, reads=reads, rows=[places])

    commonest = pa.Table.from_batches(block.commonest for block in found)
    commonest = commonest.take(_greatest(commonest["rows"].to_numpy(), COMMONEST))
    concentration = {
        "commonest_dst": [
            {"id": id if isinstance(id, int) else str(id), "rows": rows, "share_of_lists": rows / lists.sources}
            for id, rows in zip(*commonest.to_pydict().values(), strict=True)
            if rows
        ],
        "isolated_share_of_places": sum(block.isolated_places for block in found) / max(1, lists.rows),
        "isolated_share_of_vertices": sum(block.isolated for block in found) / vertices.size,
    }
    closest = _greatest(np.concatenate([block.ranking for block in found]), CLOSEST)
    return concentration, pa.Table.from_batches(block.closest for block in found).take(closest).to_pylist()


def _places(lists: Lists, block: range) -> Batches:
    dst = np.sort(lists.table.slice(block, ["dst"])["dst"].flatten())
    bounds = run_bounds(dst)
    yield keyed_by(lists.blocks, "dst", pa.record_batch({"dst": dst[bounds[:-1]], "places": np.diff(bounds)}))


def _summarise(layout: Layout, vertices: Vertices, edges: Edges, lists: Lists, block: range, rows: Batches) -> _Block:
    dst, counts = columns_of(rows, dst=np.int32, places=np.int32)
    places, numbers = np.bincount(dst - block.start, counts, len(block)).astype(np.int64), numbers_in(block)
    isolated, commonest = edges.links(numbers).sum(axis=1) == 0, _greatest(places, COMMONEST)
    scored = lists.of(block)
    closest = scored.take(np.sort(_greatest(layout.selection.ranking(scored), CLOSEST)))
    return _Block(
        pa.record_batch({"id": vertices.ids(numbers[commonest]), "rows": places[commonest]}),
        int(isolated.sum()),
        int(places[isolated].sum()),
        layout.rows(vertices, closest),
        layout.selection.ranking(closest),
    )


def _greatest(values: np.ndarray, count: int) -> Ints:
    """Their positions, the greatest first. Of equal ones, the earliest."""
    near = (
        np.flatnonzero(values >= np.partition(values, -count)[-count])
        if len(values) > count
        else np.arange(len(values))
    )
    return near[np.argsort(-values[near], kind="stable")[:count]]
