"""The one relational step: a table of edges, pairs or ids, joined to the vertices' numbers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrow import Batches, enlarged, is_text
from hybridsim_spark.core.errors import InputError, suggest
from hybridsim_spark.graph.ids import IdRule
from hybridsim_spark.graph.numbering import PART_BYTES
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import Part, StoredTable

COUNTED_IDS = 10_000  # the most unknown ids that one task reports
SUGGESTED_AMONG = 200_000

# Takes a batch in which each end has its number, and its id as `given_<end>`. Returns the other columns to keep.
Values = Callable[[pa.RecordBatch], dict[str, Any]]


@dataclass(frozen=True)
class Joined:
    table: StoredTable  # the rows whose ends are all vertices, with numbers for ids, in no order; perhaps no parts
    rows: int  # with the others
    missing: Counter[str]  # of each other row, the first id that no vertex has

    @property
    def unknown(self) -> int:
        return self.rows - len(self.table)


def join_ids(
    table: Dataset, ends: Sequence[str], vertices: Vertices, runner: Runner, values: Values | None = None
) -> Joined:
    """Number the id columns `ends`. Of the table's other columns, only what `values` makes of them is kept."""
    rule, given = vertices.id_rule, {end: f"given_{end}" for end in ends}
    for kind in filter(pa.types.is_nested, (table.schema.field(end).type for end in ends)):
        raise InputError(f"A column of ids holds {kind}. Ids must be integers or text, one in each row.")
    table = table.select({given.get(name, name): [name] for name in table.columns})
    converted = {
        f"key_{end}": name for end, name in given.items() if not rule.takes_as_they_are(table.schema.field(name).type)
    }
    if converted:
        schema = pa.schema([*table.schema, *((key, rule.kind) for key in converted)])
        table = runner.stream("read the ids", partial(map, partial(_with_keys, rule, converted)), table, schema)
    keys = {end: f"key_{end}" if f"key_{end}" in converted else name for end, name in given.items()}
    numbered = runner.join(table, keys, vertices.order, rule.kind)
    numbered = numbered.select({name: [name] for name in numbered.columns if name not in converted})

    found = runner.map("join the ids to the vertices", partial(_store, ends, values), numbered)
    missing = Counter[str]()
    for partition in found:
        missing.update(partition.missing)
    parts = (part for partition in found for part in partition.table.parts)
    return Joined(StoredTable.of(parts), sum(partition.rows for partition in found), missing)


def join_known_ids(
    table: Dataset, ends: Sequence[str], vertices: Vertices, runner: Runner, title: str, values: Values | None = None
) -> StoredTable:
    """Like `join_ids`, but refuse an id that no vertex has."""
    found = join_ids(table, ends, vertices, runner, values)
    if found.unknown:
        refuse_id(min(found.missing), vertices, runner, title)
    return found.table


def refuse_id(id: str, vertices: Vertices, runner: Runner, title: str) -> NoReturn:
    near = runner.call("suggest an id", _ids_like, vertices.order, id)
    shown = "null" if id == "null" else f'"{id}"'
    raise InputError(f"{title} names the id {shown}, which no vertex has.{suggest(id, near)} Correct or remove it.")


def pick_ends(table: Dataset, src: str, dst: str, title: str, **more: str | None) -> Dataset:
    """Select a table's ends as `src` and `dst`, and any `more` columns under new names."""
    src, dst = Wanted("edges", (src, dst)).find_keys(table.columns, title)
    return table.pick(title, src=src, dst=dst, **more)


def ends_of(rows: pa.RecordBatch, row: int) -> str:
    """For a message about a row that `Values` has been given."""
    return f'"{rows["given_src"][row]}" and "{rows["given_dst"][row]}"'


def _with_keys(rule: IdRule, keys: Mapping[str, str], batch: pa.RecordBatch) -> pa.RecordBatch:
    for key, name in keys.items():
        batch = batch.append_column(key, rule(batch[name]))
    return batch


def _store(ends: Sequence[str], values: Values | None, batches: Batches) -> Joined:
    parts, rows, missing = [], 0, Counter[str]()
    for batch in enlarged(batches, PART_BYTES):
        rows += len(batch)
        for end in (end for end in ends if batch[end].null_count):
            ids, counts = batch[f"given_{end}"].filter(batch[end].is_null()).value_counts().flatten()
            for id, count in zip(ids.to_pylist(), counts.to_pylist(), strict=True):
                missing["null" if id is None else str(id)] += count
            batch = batch.filter(batch[end].is_valid())
        missing = Counter(dict(missing.most_common(COUNTED_IDS)))
        parts.append(Part.write(pa.record_batch({end: batch[end] for end in ends} | (values(batch) if values else {}))))
    return Joined(StoredTable.of(parts), rows, missing)


def _ids_like(order: StoredTable, id: str) -> list[str]:
    """The nearest of the text ids that start or end as this one does."""
    ids = order.slice(range(len(order)), ["id"])["id"]
    if not is_text(ids.type):
        return []
    alike = pc.or_(pc.starts_with(ids, id[:2], ignore_case=True), pc.ends_with(ids, id[-2:], ignore_case=True))
    return get_close_matches(id, ids.filter(alike)[:SUGGESTED_AMONG].to_pylist(), n=3)
