"""From the edge table to a simple graph: a join to the vertex numbers, and a grouping by vertex."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, distinct
from hybridsim_spark.core.arrow import Batches, as_numbers
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.edges import Edges, edge_blocks
from hybridsim_spark.graph.grouping import Arcs, by_vertex, shuffled_both_ways
from hybridsim_spark.graph.joining import Joined, commonest, ends_of, join_ids, pick_ends, refuse_mostly_unknown
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import Part, StoredTable

log = logging.getLogger(__name__)

IF_A_LOG = "If the table says which user had which item, give it as --interactions."


def edge_rows(table: Dataset, settings: Settings, length: str | None) -> Dataset:
    """Apply `edge_where`, and select src, dst and any weight and length. Nothing is computed."""
    if settings.edge_where is not None:
        table = table.where(settings.edge_where)
    return pick_ends(table, settings.src, settings.dst, "The edge table", weight=settings.edge_weight, length=length)


def clean_edges(
    rows: Dataset | None, vertices: Vertices, runner: Runner, settings: Settings, length: str | None = None
) -> Edges:
    """Take `edge_rows`, if there are any. Drop loops and edges with an unknown end, and merge repeats."""
    amounts = {alias: name for alias, name in {"weight": settings.edge_weight, "length": length}.items() if name}
    found = Joined(StoredTable(()), 0, Counter())
    if rows:
        found = join_ids(rows, ["src", "dst"], vertices, runner, partial(checked_amounts, "edge", amounts))
    if not settings.allow_dangling:
        remedy = f"Check the id, src and dst columns, or drop these rows with --allow-dangling. {IF_A_LOG}"
        refuse_mostly_unknown(found, vertices, runner, "edge rows have an end that is no vertex", remedy)
    elif found.unknown > found.rows / 2:
        log.warning("Most edge rows have an end that is no vertex. %s", IF_A_LOG)

    blocks = edge_blocks(vertices.size, settings.task_bytes)
    group = partial(_grouped, list(amounts), settings.direction)
    arcs = shuffled_both_ways(runner, found.table, blocks, *amounts)
    parts, *counts = zip(*runner.map("group the edges by vertex", group, blocks, rows=[arcs]), strict=True)
    runner.drop(found.table)
    loops, entries, isolated = map(sum, counts)
    if loops or found.unknown:
        dropped = f"{loops:,} self-loops and {found.unknown:,} edge rows with a null or unknown end"
        log.warning("Dropped %s.%s", dropped, commonest(found))
    return Edges(StoredTable.of(parts), entries // 2, isolated, loops, found.unknown, tuple(found.commonest_missing()))


def checked_amounts(noun: str, amounts: Mapping[str, str], rows: pa.RecordBatch) -> dict[str, Floats]:
    """The weights and lengths as numbers. `amounts` has the user's name for each."""
    found, is_loop = {alias: as_numbers(rows[alias]) for alias in amounts}, np.equal(rows["src"], rows["dst"])
    for alias, values in found.items():
        for row in np.flatnonzero(~is_loop & ~((values >= 0) & (values <= 1e300)))[:1]:
            given = rows[alias][row].as_py()
            is_word = isinstance(given, str) and np.isnan(values[row])
            fault = f'holds the text "{given[:60]}"' if is_word else "is null, negative or not a finite number"
            raise InputError(
                f'The {noun} column "{amounts[alias]}" {fault} between {ends_of(rows, row)}. '
                f"Give every {noun} a {alias} that is a number, 0 or more."
            )
    return found


def _grouped(amounts: Sequence[str], direction: str, block: range, batches: Batches) -> tuple[Part, int, int, int]:
    """Return the block's rows of `Edges.table`, its loops, its entries, and its vertices with no neighbour."""
    arcs = Arcs(batches, *amounts)
    is_out, is_edge = arcs.columns["outward"], arcs.src != arcs.dst
    weights, merge = (arcs.columns["weight"], np.add) if "weight" in amounts else (np.uint8(1), np.maximum)
    out, into = (arcs.merged(merge, weights * wanted) for wanted in (is_out, ~is_out))
    columns = {"other": arcs.dst, "weight": {"both": np.maximum(out, into), "out": out, "in": into}[direction]}
    if "length" in amounts:
        columns["length"] = arcs.merged(np.minimum, arcs.columns["length"])
    rows = by_vertex(block, arcs.src[is_edge], **{name: values[is_edge] for name, values in columns.items()})
    linked = distinct(arcs.src[is_edge & (columns["weight"] > 0)])
    return Part.write(rows), int(arcs.repeats[~is_edge].sum()) // 2, int(is_edge.sum()), len(block) - len(linked)
