"""Reading the vertices once, numbering them, and joining other tables' ids to the numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hybridsim_spark.core.arrays import numbers_in
from hybridsim_spark.core.arrow import Batches, is_text, joined
from hybridsim_spark.core.columns import find, member, quoted
from hybridsim_spark.core.errors import InputError, suggest
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.runtime.blocks import MOST_BLOCK_ROWS, ranges, sort_tasks
from hybridsim_spark.runtime.spark.tasks import Tasks
from hybridsim_spark.runtime.storage import Part, StoredTable

BROADCAST_BYTES = 64 * 2**20
MOST_VERTICES = 2**31 - 1
PART_BYTES = 64 * 2**20
SAMPLED_IDS = 64  # of each part, to cut the ids into ranges by
SUGGESTED_AMONG = 200_000


@dataclass(frozen=True)
class Numbering:
    """The vertices as Spark sees them."""

    vertices: Vertices
    schema: T.StructType  # id, c0, c1, ...
    tasks: Tasks

    @cached_property
    def blocks(self) -> list[range]:
        return ranges(self.vertices.size, MOST_BLOCK_ROWS * 4)

    def type_of(self, name: str) -> T.DataType:
        return self.schema[self.vertices.alias_of(name)].dataType

    def frame(self, *names: str) -> DataFrame:
        """Rows of number, id and the named columns, under their aliases."""
        fields = [self.schema[alias] for alias in ("id", *map(self.vertices.alias_of, names))]
        schema = T.StructType([T.StructField("number", T.IntegerType()), *fields])
        return self.tasks.rows("vertices", partial(_rows, self.vertices, names), self.blocks, schema)

    def with_numbers(self, frame: DataFrame, *ends: str) -> DataFrame:
        """For each id column x in `ends`, add x_number, which is null where no vertex has that id.

        The new column `missing` has the first such id of a row, as text.
        """
        types = {field.name: field.dataType for field in frame.schema}
        for end in ends:
            known = self._ids.toDF(f"{end}_number", f"{end}_known")
            frame = frame.join(known, self._as_id(end, types[end]) == F.col(f"{end}_known"), "left")
        cases = " ".join(f"when {end}_number is null then coalesce(cast({end} as string), 'null')" for end in ends)
        return frame.select(
            *map(quoted, types), *(f"{end}_number" for end in ends), F.expr(f"case {cases} end missing")
        )

    def require_known(self, numbered: DataFrame, table: str) -> int:
        """Count the rows of a `with_numbers` table, and refuse it if it names an id that no vertex has."""
        rows, missing = numbered.agg(F.count("*"), F.min("missing")).collect()[0]
        if missing is not None:
            self.refuse(missing, table)
        return rows

    def refuse(self, id: str, table: str) -> NoReturn:
        near = self.tasks.call("suggest an id", _ids_like, self.vertices, id)
        shown = "null" if id == "null" else f'"{id}"'
        raise InputError(f"{table} names the id {shown}, which no vertex has.{suggest(id, near)} Correct or remove it.")

    @cached_property
    def _ids(self) -> DataFrame:
        # Always hinted: Spark takes a Python stage's output to be as small as its input, and would broadcast it.
        allowed = self.tasks.spark.conf.get("spark.sql.autoBroadcastJoinThreshold") != "-1"
        small = self.vertices.id_bytes + 16 * self.vertices.size <= BROADCAST_BYTES
        return self.frame().hint("broadcast" if allowed and small else "merge")

    def _as_id(self, name: str, given: T.DataType) -> Column:
        """Read a column as ids of the vertices' type. Left to itself, Spark would find '007' equal to 7."""
        wanted = self.schema["id"].dataType
        if isinstance(wanted, T.IntegralType) and isinstance(given, T.IntegralType):
            return F.col(name)
        if not isinstance(wanted, T.IntegralType | T.StringType):
            return F.expr(f"try_cast({name} as {wanted.simpleString()})")
        text = f"cast({name} as string)"
        if isinstance(given, T.FloatType | T.DoubleType):
            text = f"if({name} = rint({name}), cast(try_cast({name} as bigint) as string), {text})"
        elif isinstance(wanted, T.IntegralType) or not self.vertices.dotted_ids:
            # pandas saves an integer column that has a gap as 7.0.
            text = f"if(endswith({text}, '0'), regexp_replace({text}, '^(-?[0-9]+)[.]0+$', '$1'), {text})"
        if isinstance(wanted, T.StringType):
            return F.expr(text)
        return F.expr(f"try_cast({text} as bigint)")


def number_vertices(table: DataFrame, id: str, columns: Sequence[str], tasks: Tasks) -> Numbering:
    """Store the id and the named columns, which may be members of structs, and number the rows by id.

    It is a sample sort of the ids alone, so the content crosses no shuffle. The numbers are stored, and
    depend on nothing but the ids.
    """
    id = find(id, table.columns, "The vertex table")
    kind = table.schema[id].dataType
    if not isinstance(kind, T.AtomicType):
        raise InputError(f'The id column "{id}" holds {kind.simpleString()}. Ids must be integers or text.')
    found = dict(member(table, name, "The vertex table") for name in columns)
    chosen = table.select(quoted(id).alias("id"), *(value.alias(f"c{i}") for i, value in enumerate(found.values())))
    parts = [
        part for parts in tasks.scan("read the vertices", partial(_store, id, list(found)), chosen) for part in parts
    ]
    size = sum(part.stored.rows for part in parts)
    if not 0 < size <= MOST_VERTICES:
        raise InputError(f"The vertex table has {size:,} rows. It needs between 1 and {MOST_VERTICES:,}.")

    rows, id_bytes = StoredTable.of(part.stored for part in parts), sum(part.id_bytes for part in parts)
    sample = pa.concat_arrays([part.sample for part in parts]).unique().sort()
    cuts = min(len(sample), sort_tasks(size, id_bytes))
    limits = [None, *(sample.take([len(sample) * i // cuts]) for i in range(1, cuts)), None]
    order = StoredTable.of(tasks.run("number the vertices", partial(_sort, rows), list(pairwise(limits))))
    vertices = Vertices(rows, order, tuple(found), parts[0].schema, id_bytes, any(part.dotted for part in parts))
    return Numbering(vertices, chosen.schema, tasks)


class _Read(NamedTuple):
    stored: Part
    schema: pa.Schema
    sample: pa.Array
    id_bytes: int
    dotted: bool


def _store(id: str, names: list[str], batches: Batches) -> list[_Read]:
    parts, pending = [], []
    for batch in filter(len, batches):
        pending.append(batch)
        if sum(waiting.nbytes for waiting in pending) >= PART_BYTES:
            parts.append(_part(id, names, joined(pending)))
            pending = []
    return [*parts, _part(id, names, joined(pending))] if pending else parts


def _part(id: str, names: list[str], rows: pa.RecordBatch) -> _Read:
    ids = rows["id"]
    for row in rows.filter(ids.is_null(nan_is_null=True))[:1].to_pylist():
        sample = str(dict(zip(names, list(row.values())[1:], strict=True)))[:200]
        raise InputError(f'The id column "{id}" is null in some vertex rows, such as {sample}. Give each an id.')
    dotted = is_text(ids.type) and pc.any(pc.match_substring_regex(ids, r"^-?[0-9]+[.]0+$")).as_py()
    sample = ids.take(np.linspace(0, len(ids) - 1, SAMPLED_IDS).astype(int))
    return _Read(Part.write(rows), rows.schema, sample, ids.nbytes, dotted)


def _sort(rows: StoredTable, limits: tuple[Any, Any]) -> Part:
    """Sort the ids from one limit up to the other."""
    (low, high), start, found = limits, 0, []
    for batch in rows.batches(["id"]):
        batch = batch.append_column("place", pa.array(np.arange(start, start + len(batch), dtype=np.int32)))
        start += len(batch)
        for limit, within in ((low, pc.greater_equal), (high, pc.less)):
            batch = batch if limit is None else batch.filter(within(batch["id"], limit[0]))
        found.append(batch)
    ordered = joined(found).sort_by("id")
    ids = ordered["id"]
    for repeated in ids[1:].filter(pc.equal(ids[1:], ids[:-1]))[:1]:
        count = pc.sum(pc.equal(ids, repeated)).as_py()
        raise InputError(f'The id "{repeated}" is in {count} rows of the vertex table. Keep one row for each id.')
    return Part.write(ordered)


def _rows(vertices: Vertices, names: Sequence[str], block: range) -> Iterator[pa.RecordBatch]:
    numbers = numbers_in(block)
    columns = [pa.array(numbers), vertices.ids(numbers), *vertices.columns(numbers, names)]
    yield pa.record_batch(columns, ["number", "id", *map(vertices.alias_of, names)])


def _ids_like(vertices: Vertices, id: str) -> list[str]:
    """The nearest of the text ids that start or end as this one does."""
    ids = vertices.order.slice(range(vertices.size), ["id"])["id"]
    if not is_text(ids.type):
        return []
    alike = pc.or_(pc.starts_with(ids, id[:2], ignore_case=True), pc.ends_with(ids, id[-2:], ignore_case=True))
    return get_close_matches(id, ids.filter(alike)[:SUGGESTED_AMONG].to_pylist(), n=3)
