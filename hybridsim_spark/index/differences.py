"""What differs between two days: the vertices, their edges, and the rows of a table. All of it runs in tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Flags, Ints, numbers_in, owners, pair_keys, positions_in
from hybridsim_spark.core.arrow import Batches, flatten
from hybridsim_spark.core.hashing import hashed
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.index.digests import digests
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.lists import Lists

ABSENT = -1


def summarise(vertices: Vertices, content: Sequence[str], show: Sequence[str], block: range) -> Part:
    """What an index keeps of some vertices: the `id`, a `digest` of the content, and the shown columns."""
    numbers = numbers_in(block)
    shown = dict(zip((f"dst_{name}" for name in show), vertices.columns(numbers, show), strict=True))
    digest = digests(vertices.columns(numbers, content), len(block))
    return Part.write(pa.record_batch({"id": vertices.ids(numbers), "digest": digest, **shown}))


@dataclass(frozen=True)
class Renumbering:
    """Two days' vertices, matched by id. Numbers follow the order of the ids, so both maps ascend."""

    today: StoredTable  # by today's number: the `earlier` one, and whether the content is `changed` or new
    earlier: StoredTable  # by the earlier number: that of `today`
    new: int
    removed: int
    changed: int

    @classmethod
    def of(cls, earlier: StoredTable, today: StoredTable) -> "Renumbering":
        """Take two tables that `summarise` made."""
        before, now = (pa.chunked_array(batch["id"] for batch in table.batches()) for table in (earlier, today))
        back = pc.index_in(now, before).fill_null(ABSENT).to_numpy()
        known, forth = back != ABSENT, np.full(len(before), ABSENT, np.int32)
        forth[back[known]] = np.flatnonzero(known)
        changed = known & (today.column("digest") != earlier.column("digest")[back])
        tables = _stored(earlier=back, changed=changed | ~known), _stored(today=forth)
        return cls(*tables, int((~known).sum()), int((forth == ABSENT).sum()), int(changed.sum()))

    @property
    def count(self) -> int:
        return self.new + self.removed + self.changed

    @cached_property
    def back(self) -> Ints:
        return self.today.column("earlier")

    @cached_property
    def forth(self) -> Ints:
        return self.earlier.column("today")


@dataclass(frozen=True)
class Affected:
    """The vertices whose scores or rules may have changed. A pair with neither end among them is as it was."""

    table: StoredTable  # by vertex: whether it is affected in `itself`, and in itself or its `neighborhood`
    count: int
    in_themselves: int
    relinked: int  # vertices of both days whose edges differ

    @classmethod
    def find(
        cls,
        renumbering: Renumbering,
        edges: tuple[Edges, Edges],
        roles: Sequence[StoredTable],
        blocks: Sequence[range],
        *,
        links_are_content: bool,
        links_are_rules: bool,
    ) -> "Affected":
        """`edges`, and any tables of `roles`, are the earlier ones and today's."""
        relinked = np.concatenate([_relinked(renumbering, *edges, numbers_in(block)) for block in blocks])
        content = renumbering.today.column("changed") | (relinked & links_are_content)
        itself = content | (relinked & links_are_rules)
        for name in roles[0].batch(0).schema.names if roles else ():
            itself |= roles[0].column(name)[renumbering.back] != roles[1].column(name)
        near = np.concatenate([edges[1].links(numbers_in(block)) @ content.astype(float) > 0 for block in blocks])
        everything = itself | relinked | near
        counts = (int(flags.sum()) for flags in (everything, itself, relinked))
        return cls(_stored(itself=itself, neighborhood=everything), *counts)


def _relinked(renumbering: Renumbering, earlier: Edges, today: Edges, numbers: Ints) -> Flags:
    """Mark the vertices of both days whose edges differ in any column."""
    known = np.flatnonzero(renumbering.back[numbers] != ABSENT)
    flags = np.zeros(len(numbers), bool)
    flags[known] = earlier.degrees(renumbering.back[numbers[known]]) != today.degrees(numbers[known])
    alike = known[~flags[known]]
    before, now = earlier.table.take(renumbering.back[numbers[alike]]), today.table.take(numbers[alike])
    for name in now.schema.names:
        (bounds, values), earlier_values = flatten(now[name]), flatten(before[name])[1]
        differs = values != (renumbering.forth[earlier_values] if name == "other" else earlier_values)
        flags[alike[owners(bounds)[differs]]] = True
    return flags


def changed_pairs(
    renumbering: Renumbering,
    lists: dict[str, Lists],  # "added": today's; "removed": the earlier ones
    vertices: dict[str, StoredTable],  # likewise
    k: int | None,  # a list's later places are spare
    item: tuple[str, range],
) -> Iterator[pa.RecordBatch]:
    """The pairs of a block that one day's table has, and the other's has not."""
    change, block = item
    other, to_other = ("removed", renumbering.back) if change == "added" else ("added", renumbering.forth)
    own, counterparts = lists[change].of(block).first(k), to_other[block.start : block.stop]
    others = np.sort(lists[other].of(counterparts[counterparts != ABSENT]).first(k).keys)
    alone = own.take(positions_in(others, pair_keys(to_other[own.src], to_other[own.dst])) == len(others))
    src, dst = (vertices[change].take(end, ["id"])["id"] for end in (alone.src, alone.dst))
    yield pa.record_batch({"src": src, "dst": dst, "change": pa.repeat(change, len(src))})


def change_schema(id_type: pa.DataType) -> pa.Schema:
    return pa.schema({"src": id_type, "dst": id_type, "change": pa.string()})


def _stored(**columns: np.ndarray) -> StoredTable:
    return StoredTable.of([Part.write(pa.record_batch(columns))])


def changes_between(before: Dataset | None, today: Dataset, shards: int, runner: Runner) -> Dataset:
    """Compare two written tables, where there is no index to go by. Ids of two types are compared as text."""
    tables = {sign: table.pick("A table", src="src", dst="dst") for sign, table in ((1, today), (-1, before)) if table}
    kinds = {table.schema.field("src").type for table in tables.values()}
    kind = kinds.pop() if len(kinds) == 1 else pa.string()
    schema = pa.schema({"src": kind, "dst": kind, "sign": pa.int8()})

    def spread(sign: int, batches: Batches) -> Batches:
        for batch in batches:
            key = hashed(batch["src"].cast(kind)) % shards
            yield batch.append_column("sign", pa.repeat(sign, len(batch))).append_column("key", pa.array(key))

    def compare(shard: int, batches: Batches) -> Batches:
        sums = (
            pa.Table.from_batches(batches, schema)
            .group_by(["src", "dst"], use_threads=False)
            .aggregate([("sign", "sum")])
        )
        surplus = sums["sign_sum"].to_numpy()
        rows = np.repeat(np.arange(len(surplus)), abs(surplus))  # listed pairs may repeat
        change = pa.array(np.where(surplus[rows] > 0, "added", "removed"), pa.string())
        return sums.take(rows).append_column("change", change).to_batches()

    sides = [runner.shuffle("spread the pairs", partial(spread, sign), table, schema) for sign, table in tables.items()]
    return runner.stream("compare the tables", compare, range(shards), change_schema(kind), rows=sides)
