"""The one relational step: a table of edges, pairs or ids, joined to the vertices' numbers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrow import Batches, enlarged, is_text
from hybridsim_spark.core.errors import InputError, suggest
from hybridsim_spark.graph.ids import IdRule
from hybridsim_spark.graph.numbering import PART_BYTES
from hybridsim_spark.graph.vertices import Sides, Vertices
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import Part, StoredTable

COUNTED_IDS = 10_000  # the most unknown ids that one task reports
SUGGESTED_AMONG = 200_000
LISTED_IDS = 5

# Takes a batch in which each end has its number, and its id as `given_<end>`. Returns the other columns to keep.
Values = Callable[[pa.RecordBatch], dict[str, Any]]


@dataclass(frozen=True)
class Joined:
    table: StoredTable  # the rows whose ends are all vertices, with numbers for ids, in no order; perhaps no parts
    rows: int  # with the others
    missing: Counter[tuple[str, str]]  # of each other row, the first end that is no vertex, and its id

    @property
    def unknown(self) -> int:
        return self.rows - len(self.table)

    def commonest_missing(self) -> dict[str, int]:
        """A few ids, at whichever end, each with its rows."""
        ids = Counter[str]()
        for (_, id), count in self.missing.items():
            ids[id] += count
        return dict(sorted(ids.items(), key=lambda item: (-item[1], item[0]))[:LISTED_IDS])


def join_ids(
    table: Dataset, ends: Sequence[str], vertices: Vertices | Sides, runner: Runner, values: Values | None = None
) -> Joined:
    """Number the id columns `ends`. Of the table's other columns, only what `values` makes of them is kept."""
    kinds, given = {end: _kind_at(end, vertices) for end in ends}, {end: f"given_{end}" for end in ends}
    for kind in filter(pa.types.is_nested, (table.schema.field(end).type for end in ends)):
        raise InputError(f"A column of ids holds {kind}. Ids must be integers or text, one in each row.")
    rules = {end: own.id_rule for end, own in kinds.items()}
    converted = {end: rule for end, rule in rules.items() if not rule.takes_as_they_are(table.schema.field(end).type)}
    table = table.select({given.get(name, name): [name] for name in table.columns})
    names = [*table.columns, *ends]
    if converted:
        schema = pa.schema([*table.schema, *((f"key_{end}", rule.kind) for end, rule in converted.items())])
        table = runner.stream("read the ids", partial(map, partial(_with_keys, converted)), table, schema)
    for own in vertices if isinstance(vertices, Sides) else [vertices]:
        keys = {end: f"key_{end}" if end in converted else given[end] for end in ends if kinds[end] is own}
        table = runner.join(table, keys, own.order, own.id_type)

    store = partial(_store, {end: own.first for end, own in kinds.items()}, values)
    found = runner.map("join the ids to the vertices", store, table.select({name: [name] for name in names}))
    missing = Counter[tuple[str, str]]()
    for partition in found:
        missing.update(partition.missing)
    parts = (part for partition in found for part in partition.table.parts)
    return Joined(StoredTable.of(parts), sum(partition.rows for partition in found), missing)


def join_known_ids(
    table: Dataset,
    ends: Sequence[str],
    vertices: Vertices | Sides,
    runner: Runner,
    title: str,
    values: Values | None = None,
) -> StoredTable:
    """Like `join_ids`, but refuse an id that no vertex has."""
    found = join_ids(table, ends, vertices, runner, values)
    if found.unknown:
        id, end = min((id, end) for end, id in found.missing)
        refuse_id(id, _kind_at(end, vertices), runner, title)
    return found.table


def refuse_mostly_unknown(found: Joined, vertices: Vertices, runner: Runner, fault: str, remedy: str) -> None:
    """`fault` ends the sentence "5 of 9 ...". Such a table was most likely given the wrong columns."""
    if found.unknown > found.rows / 2:
        numbers = np.array(vertices.numbers[:LISTED_IDS])
        known = ", ".join(map(repr, runner.call("list some ids", vertices.ids, numbers).to_pylist()))
        raise InputError(
            f"{found.unknown:,} of {found.rows:,} {fault}.{commonest(found)} Vertex ids: {known}. {remedy}"
        )


def commonest(found: Joined) -> str:
    """A sentence on the ids that no vertex has, if there are any."""
    listed = ", ".join(f'"{id[:60]}" ({count:,})' for id, count in found.commonest_missing().items())
    return f" The commonest: {listed}." if listed else ""


def refuse_id(id: str, vertices: Vertices, runner: Runner, title: str) -> NoReturn:
    near = runner.call("suggest an id", _ids_like, vertices.order, id)
    shown = "null" if id == "null" else f'"{id}"'
    raise InputError(
        f"{title} names the id {shown}, which no {vertices.noun} has.{suggest(id, near)} Correct or remove it."
    )


def pick_ends(table: Dataset, src: str, dst: str, title: str, **more: str | None) -> Dataset:
    """Select a table's ends as `src` and `dst`, and any `more` columns under new names."""
    src, dst = Wanted("edges", (src, dst)).find_keys(table.columns, title)
    return table.pick(title, src=src, dst=dst, **more)


def ends_of(rows: pa.RecordBatch, row: int) -> str:
    """For a message about a row that `Values` has been given."""
    return f'"{rows["given_src"][row]}" and "{rows["given_dst"][row]}"'


def _kind_at(end: str, vertices: Vertices | Sides) -> Vertices:
    return getattr(vertices, end) if isinstance(vertices, Sides) else vertices


def _with_keys(rules: Mapping[str, IdRule], batch: pa.RecordBatch) -> pa.RecordBatch:
    for end, rule in rules.items():
        batch = batch.append_column(f"key_{end}", rule(batch[f"given_{end}"]))
    return batch


def _store(firsts: Mapping[str, int], values: Values | None, batches: Batches) -> Joined:
    parts, rows, missing = [], 0, Counter[tuple[str, str]]()
    for batch in enlarged(batches, PART_BYTES):
        rows += len(batch)
        for end in (end for end in firsts if batch[end].null_count):
            ids, counts = batch[f"given_{end}"].filter(batch[end].is_null()).value_counts().flatten()
            for id, count in zip(ids.to_pylist(), counts.to_pylist(), strict=True):
                missing[end, "null" if id is None else str(id)] += count
            batch = batch.filter(batch[end].is_valid())
        missing = Counter(dict(missing.most_common(COUNTED_IDS)))
        for end, first in firsts.items():
            batch = batch.set_column(batch.schema.names.index(end), end, pc.add(batch[end], np.int32(first)))
        numbers = {end: batch[end] for end in firsts}
        parts.append(Part.write(pa.record_batch(numbers | (values(batch) if values else {}))))
    return Joined(StoredTable.of(parts), rows, missing)


def _ids_like(order: StoredTable, id: str) -> list[str]:
    """The nearest of the text ids that start or end as this one does."""
    ids = order.slice(range(len(order)), ["id"])["id"]
    if not is_text(ids.type):
        return []
    alike = pc.or_(pc.starts_with(ids, id[:2], ignore_case=True), pc.ends_with(ids, id[-2:], ignore_case=True))
    return get_close_matches(id, ids.filter(alike)[:SUGGESTED_AMONG].to_pylist(), n=3)
