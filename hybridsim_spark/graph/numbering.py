"""Reading the vertices once, and numbering them in the order of their ids."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import numbers_in
from hybridsim_spark.core.arrow import Batches, enlarged, joined, value_bytes
from hybridsim_spark.core.columns import find, member_path
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.ids import IdRule, endings_of
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.runtime.blocks import sort_tasks
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable

MOST_VERTICES = 2**31 - 1
PART_BYTES = 64 * 2**20
SORTED_IDS = 2**19  # by one task
SAMPLED_IDS = 64  # of each part, to cut the ids into ranges by


def number_vertices(table: Dataset, id: str, columns: Sequence[str], runner: Runner) -> Vertices:
    """Store the id and the named columns, which may be members of structs, and number the rows by id.

    It is a sample sort of the ids alone, so the content crosses no shuffle. The numbers are stored, and
    depend on nothing but the ids.
    """
    id = find(id, table.columns, "The vertex table")
    kind = table.schema.field(id).type
    if pa.types.is_nested(kind):
        raise InputError(f'The id column "{id}" holds {kind}. Ids must be integers or text.')
    paths = {".".join(path): path for path in (member_path(name, table.schema, "The vertex table") for name in columns)}
    chosen = table.select({"id": [id]} | {f"c{i}": path for i, path in enumerate(paths.values())})
    parts = list(chain.from_iterable(runner.map("read the vertices", partial(_store, id, list(paths)), chosen)))
    size = sum(part.stored.rows for part in parts)
    if not 0 < size <= MOST_VERTICES:
        raise InputError(f"The vertex table has {size:,} rows. It needs between 1 and {MOST_VERTICES:,}.")

    rows = StoredTable.of(part.stored for part in parts)
    id_bytes, raw_bytes = sum(part.id_bytes for part in parts), sum(part.raw_bytes for part in parts)
    sample = pa.concat_arrays([part.sample for part in parts]).unique().sort()
    cuts = min(len(sample), max(math.ceil(size / SORTED_IDS), sort_tasks(size, id_bytes)))
    if cuts == 1:
        order = [runner.call("number the vertices", _sort_all, rows)]
    else:
        spread = partial(_spread, rows, sample.take([len(sample) * i // cuts for i in range(1, cuts)]))
        schema = pa.schema({"id": sample.type, "place": pa.int32()})
        ranges = runner.shuffle("cut the ids into ranges", spread, rows.blocks, schema, reads=[OwnBlock(rows)])
        order = runner.map("number the vertices", lambda _, batches: _sort(batches), range(cuts), rows=[ranges])
    rule = IdRule.of(kind, {ending for part in parts for ending in part.endings})
    return Vertices(rows, StoredTable.of(order), tuple(paths), chosen.schema, rule, id_bytes, raw_bytes)


class _Read(NamedTuple):
    stored: Part
    sample: pa.Array
    id_bytes: int
    raw_bytes: int
    endings: set[str]


def _store(id: str, names: list[str], batches: Batches) -> list[_Read]:
    parts = []
    for rows in enlarged(batches, PART_BYTES):
        ids, sizes = rows["id"], list(map(value_bytes, rows.columns))
        for row in rows.filter(ids.is_null(nan_is_null=True))[:1].to_pylist():
            others = str(dict(zip(names, list(row.values())[1:], strict=True)))[:200]
            raise InputError(f'The id column "{id}" is null in some vertex rows, such as {others}. Give each an id.')
        sample = ids.take(np.linspace(0, len(ids) - 1, SAMPLED_IDS).astype(int))
        parts.append(_Read(Part.write(rows), sample, sizes[0], sum(sizes), endings_of(ids)))
    return parts


def _placed(rows: StoredTable, block: range) -> pa.RecordBatch:
    return rows.slice(block, ["id"]).append_column("place", pa.array(numbers_in(block)))


def _spread(rows: StoredTable, limits: pa.Array, block: range) -> Batches:
    placed = _placed(rows, block)
    order = pc.sort_indices(pa.concat_arrays([limits, placed["id"]])).to_numpy()  # stable, so a limit starts its range
    is_limit = order < len(limits)
    yield placed.take(order[~is_limit] - len(limits)).append_column("key", pa.array(np.cumsum(is_limit)[~is_limit]))


def _sort_all(rows: StoredTable) -> Part:
    return _sort([_placed(rows, range(len(rows)))])


def _sort(batches: Batches) -> Part:
    ordered = joined(list(batches)).sort_by("id")
    ids = ordered["id"]
    for repeated in ids[1:].filter(pc.equal(ids[1:], ids[:-1]))[:1]:
        count = pc.sum(pc.equal(ids, repeated)).as_py()
        raise InputError(f'The id "{repeated}" is in {count} rows of the vertex table. Keep one row for each id.')
    return Part.write(ordered)
