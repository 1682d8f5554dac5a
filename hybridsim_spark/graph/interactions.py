"""From a log of which user had which item to a graph of two kinds of vertex. Users are numbered on from the items."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, offsets, owners, pair_keys, run_bounds
from hybridsim_spark.core.arrow import Batches, as_numbers, enlarged, flatten, is_text
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.hashing import hashed
from hybridsim_spark.core.settings import USERS, Settings
from hybridsim_spark.graph.cleaning import checked_amounts
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.grouping import Arcs, by_vertex, shuffled_both_ways
from hybridsim_spark.graph.joining import commonest, ends_of, join_ids, refuse_mostly_unknown
from hybridsim_spark.graph.numbering import PART_BYTES, number_vertices
from hybridsim_spark.graph.vertices import Sides, Vertices
from hybridsim_spark.runtime.blocks import even_blocks, sort_tasks
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable

log = logging.getLogger(__name__)

TITLE = "The interactions table"
ROW_BYTES = 1000  # of a task's memory for each row: sorting takes a tenth of that, and some items have many users
LEAST_BLOCKS = 4  # of each side, unless a block would have fewer rows than:
LEAST_ROWS = 30_000


@dataclass(frozen=True)
class Interactions:
    sides: Sides  # users as src, and items as dst
    edges: Edges  # from both ends, with repeats merged; with times, each has its latest `time`
    rows: StoredTable | None  # with times: as `edges.table`, but with the repeats
    notes: dict[str, Any]  # for the report

    def blocks(self, side: Vertices) -> list[range]:
        return [block for block in self.edges.table.blocks if block.start in side.numbers]

    def before(self, time: float, runner: Runner) -> Edges:
        """The graph as it stood then. A later repeat adds nothing to an earlier row."""
        assert self.rows
        merge = partial(_before, self.rows, time)
        return _edges(runner.map("take the earlier rows", merge, self.rows.blocks, reads=[OwnBlock(self.rows)]))


def read_interactions(table: Dataset, items: Vertices, runner: Runner, settings: Settings) -> Interactions:
    """Take `src`, `dst`, and any `weight` and `time`. Drop the rows with no user or an unknown item."""
    users, nameless = _numbered_users(table, runner)
    sides = Sides(users.after(items, "user"), replace(items, noun="item"))
    found = join_ids(table, ["src", "dst"], sides, runner, partial(_checked, settings))
    with_user = replace(found, rows=found.rows - nameless, missing=found.missing.copy())
    del with_user.missing["src", "null"]
    if not settings.allow_dangling or not len(found.table):
        remedy = f"Check the id and item columns{', or drop these rows with --allow-dangling' * bool(found.table)}."
        refuse_mostly_unknown(with_user, items, runner, "interactions have an item that is no vertex", remedy)
    if found.unknown:
        dropped = f"{nameless:,} interactions with a null user and {with_user.unknown:,} with a null or unknown item"
        log.warning("Dropped %s.%s", dropped, commonest(with_user))

    rows = len(found.table)
    count = max(math.ceil(rows * ROW_BYTES / max(settings.task_bytes, 2**20)), min(LEAST_BLOCKS, rows // LEAST_ROWS))
    blocks = [side.numbers[own.start : own.stop] for side in sides[::-1] for own in even_blocks(side.size, count)]
    values = [name for name in ("weight", "time") if name in table.columns]
    arcs = shuffled_both_ways(runner, found.table, blocks, *values)
    kept, merged = zip(
        *runner.map("group the interactions", partial(_grouped, values), blocks, rows=[arcs]), strict=True
    )
    runner.drop(found.table)
    edges = _edges(merged)
    notes = {"users": users.size, "pairs": edges.count, "repeats": rows - edges.count}
    notes |= {"null_users": nameless, "unknown_items": with_user.unknown}
    return Interactions(sides, edges, StoredTable.of(kept) if "time" in values else None, notes)


def with_users(interactions: Interactions, runner: Runner) -> Vertices:
    """The items with one more column, which maps the ids of each one's users to their weights.

    As it is content like any other, a refresh finds whose users have changed, and a query may give some.
    """
    (users, items), edges = interactions.sides, interactions.edges
    kind = pa.map_(pa.int64() if pa.types.is_signed_integer(users.id_type) else pa.string(), pa.float64())
    schema = items.schema.append(pa.field(f"c{len(items.names)}", kind))
    reads = [items.rows, OwnBlock(items.order), OwnBlock(edges.table), users.order]
    add = partial(_with_users, interactions.sides, edges, schema)
    found = runner.map("list each item's users", add, interactions.blocks(items), reads=reads)
    rows, order = map(StoredTable.of, zip(*found, strict=True))
    raw_bytes = items.raw_bytes + edges.count * (8 + users.id_bytes // users.size)
    return replace(
        items,
        noun=Vertices.noun,
        rows=rows,
        order=order,
        names=(*items.names, USERS),
        schema=schema,
        raw_bytes=raw_bytes,
    )


def _with_users(sides: Sides, edges: Edges, schema: pa.Schema, block: range) -> tuple[Part, Part]:
    (users, items), numbers, kind = sides, numbers_in(block), schema.types[-1]
    links, ids = edges.links(numbers), items.ids(numbers)
    kept = links.data > 0
    keys, weights = users.ids(links.indices[kept]).cast(kind.key_type), links.data[kept].astype(np.float64)
    own = pa.MapArray.from_arrays(pa.array(offsets(kept)[links.indptr], pa.int32()), keys, weights)
    rows = pa.record_batch([ids, *items.columns(numbers, items.names), own], names=schema.names)
    return Part.write(rows), Part.write(pa.record_batch({"id": ids, "place": numbers}))


def _numbered_users(table: Dataset, runner: Runner) -> tuple[Vertices, int]:
    """Also count the rows that have none."""
    column = table.select({"id": ["src"]})
    if pa.types.is_nested(kind := column.schema.types[0]):
        raise InputError(f"{TITLE} has users that are {kind}. Ids must be integers or text, one in each row.")
    found = list(chain.from_iterable(runner.map("find the users", _users_in, column)))
    seen = StoredTable.of(part for part, _ in found)
    if not len(seen):
        raise InputError(f"{TITLE} has no row with a user. Check it, and its user column.")
    shards, schema = sort_tasks(len(seen), seen.bytes), column.schema

    def spread(part: Part) -> Batches:
        ids = part.read()
        return [ids.append_column("key", pa.array(hashed(ids["id"]) % shards if shards > 1 else np.zeros(len(ids))))]

    def once_each(_: int, batches: Batches) -> Batches:
        return [pa.record_batch({"id": pa.Table.from_batches(batches, schema)["id"].unique()})]

    by_hash = runner.shuffle("spread the users", spread, seen.parts, schema)
    ids = runner.stream("list each user once", once_each, range(shards), schema, rows=[by_hash])
    return number_vertices(ids, "id", [], runner), sum(nulls for _, nulls in found)


def _users_in(batches: Batches) -> list[tuple[Part, int]]:
    found = []
    for batch in enlarged(batches, PART_BYTES):
        ids = batch["id"].filter(pc.invert(batch["id"].is_null(nan_is_null=True)))
        found.append((Part.write(pa.record_batch({"id": ids.unique()})), len(batch) - len(ids)))
    return found


def _checked(settings: Settings, rows: pa.RecordBatch) -> dict[str, Floats]:
    """Any weights and times, as numbers."""
    found = checked_amounts("interaction", {"weight": name} if (name := settings.interaction_weight) else {}, rows)
    if "time" in rows.schema.names:
        found["time"] = _as_times(rows["time"])
        for row in np.flatnonzero(~np.isfinite(found["time"]))[:1]:
            given = "null" if (value := rows["time"][row].as_py()) is None else f'"{str(value)[:60]}"'
            raise InputError(
                f'The interaction column "{settings.time}" is {given} between {ends_of(rows, row)}. '
                "Give every interaction a time that is a number, or a date such as 2024-01-31 or 2024-01-31T09:30:00."
            )
    return found


def _as_times(values: pa.Array) -> Floats:
    """Numbers as they are, and dates as seconds, with NaN for anything else."""
    if not (is_text(values.type) or pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)):
        return as_numbers(values)
    dates = pd.to_datetime(values.to_pandas(date_as_object=False), errors="coerce", format="ISO8601", utc=True)
    seconds, numbers = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(), as_numbers(values)
    return np.where(np.isnan(numbers), seconds, numbers)


_Merged = tuple[Part, int, int]  # a block's rows of `Edges.table`, their entries, and the vertices that have none


def _grouped(values: Sequence[str], block: range, batches: Batches) -> tuple[Part | None, _Merged]:
    arcs = Arcs(batches, *values)
    src, columns = arcs.src.repeat(arcs.repeats), {"other": arcs.dst.repeat(arcs.repeats)}
    columns |= {name: arcs.columns[name] for name in values}
    return Part.write(by_vertex(block, src, **columns)) if "time" in values else None, _merged(block, src, columns)


def _before(rows: StoredTable, time: float, block: range) -> _Merged:
    own = rows.slice(block)
    bounds, times = flatten(own["time"])
    columns = {name: flatten(own[name])[1][times < time] for name in own.schema.names}
    return _merged(block, block.start + owners(bounds)[times < time], columns)


def _merged(block: range, src: Ints, columns: Mapping[str, np.ndarray]) -> _Merged:
    """Repeats add up their weights or, with none, count once."""
    firsts = run_bounds(pair_keys(src, columns["other"]))[:-1]
    merged = {"other": columns["other"][firsts], "weight": np.ones(len(firsts), np.uint8)}
    merges = {"weight": np.add, "time": np.maximum}
    merged |= {name: merge.reduceat(columns[name], firsts) for name, merge in merges.items() if name in columns}
    isolated = len(block) - len(run_bounds(src)) + 1
    return Part.write(by_vertex(block, src[firsts], **merged)), len(firsts), isolated


def _edges(blocks: Sequence[_Merged]) -> Edges:
    parts, entries, isolated = zip(*blocks, strict=True)
    return Edges(StoredTable.of(parts), sum(entries) // 2, sum(isolated))
