"""What differs between two days: the vertices, their edges, and the rows of a table. All of it goes by blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Flags, Ints, numbers_in, owners, pair_keys, positions_in
from hybridsim_spark.core.arrow import Batches, flatten
from hybridsim_spark.core.hashing import hashed
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.ids import id_at, place_of
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.index.digests import digests
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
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
    earlier: StoredTable  # by the earlier number: that of `today` and, for a removed vertex too, one `at_or_before`
    new: int
    removed: int
    changed: int

    @classmethod
    def of(cls, earlier: StoredTable, today: StoredTable, runner: Runner) -> "Renumbering":
        """Take two tables that `summarise` made. It is a merge join, of each block with the same range of ids."""
        found = runner.map(
            "match the vertices", partial(_matched, earlier, today), today.blocks, reads=[earlier, today]
        )
        backs, forths, *counts = zip(*found, strict=True)
        return cls(StoredTable.of(backs), StoredTable.of(forths), *map(sum, counts))

    @property
    def count(self) -> int:
        return self.new + self.removed + self.changed

    def back(self, numbers: Ints) -> Ints:
        return self.today.values(numbers, "earlier")

    def forth(self, earlier_numbers: Ints) -> Ints:
        return self.earlier.values(earlier_numbers, "today")


def _matched(earlier: StoredTable, today: StoredTable, block: range) -> tuple[Part, Part, int, int, int]:
    start = place_of(earlier, id_at(today, block.start)) if block.start else 0
    stop = place_of(earlier, id_at(today, block.stop)) if block.stop < len(today) else len(earlier)
    before, now = earlier.slice(range(start, stop), ["id", "digest"]), today.slice(block, ["id", "digest"])
    places = pc.index_in(now["id"], before["id"]).fill_null(ABSENT).to_numpy()
    known, forth = places != ABSENT, np.full(len(before), ABSENT, np.int32)
    forth[places[known]] = numbers_in(block)[known]
    changed = ~known
    changed[known] = now["digest"].to_numpy()[known] != before["digest"].to_numpy()[places[known]]
    return (
        _stored(earlier=np.where(known, start + places, ABSENT).astype(np.int32), changed=changed),
        _stored(today=forth, at_or_before=np.maximum(np.maximum.accumulate(forth), np.int32(block.start - 1))),
        int((~known).sum()),
        int((forth == ABSENT).sum()),
        int(changed[known].sum()),
    )


@dataclass(frozen=True)
class Affected:
    """The vertices whose scores or rules may have changed. A pair with neither end among them is as it was."""

    table: StoredTable  # by vertex: whether it is affected in `itself`, and in itself or its `neighborhood`
    count: int
    in_themselves: int
    relinked: int  # vertices of both days whose edges differ


@dataclass(frozen=True)
class Comparison:
    """`edges`, and any tables of `roles`, are the earlier ones and today's."""

    renumbering: Renumbering
    edges: tuple[Edges, Edges]
    roles: Sequence[StoredTable]
    links_are_content: bool
    links_are_rules: bool

    def affected(self, runner: Runner, blocks: Sequence[range]) -> Affected:
        own = StoredTable.of(runner.map("compare the vertices", self._in_themselves, blocks, reads=[self]))
        spread, reads = partial(_with_neighbors, own, self.edges[1]), [own, OwnBlock(self.edges[1].table)]
        parts, *counts = zip(*runner.map("find the affected vertices", spread, blocks, reads=reads), strict=True)
        return Affected(StoredTable.of(parts), *map(sum, counts))

    def _in_themselves(self, block: range) -> Part:
        numbers = numbers_in(block)
        back = self.renumbering.back(numbers)
        known, relinked = back != ABSENT, np.zeros(len(block), bool)
        relinked[known] = self._relinked(back[known], numbers[known])
        content = self.renumbering.today.values(numbers, "changed") | (relinked & self.links_are_content)
        itself = content | (relinked & self.links_are_rules)
        if self.roles:
            before, now = self.roles[0].take(back[known]), self.roles[1].take(numbers[known])
            for name in before.schema.names:
                itself[known] |= np.asarray(before[name]) != np.asarray(now[name])
        return _stored(content=content, itself=itself, relinked=relinked)

    def _relinked(self, earlier_numbers: Ints, numbers: Ints) -> Flags:
        """Mark the vertices whose edges differ in any column."""
        earlier, today = self.edges
        flags = earlier.degrees(earlier_numbers) != today.degrees(numbers)
        alike = np.flatnonzero(~flags)
        before, now = earlier.table.take(earlier_numbers[alike]), today.table.take(numbers[alike])
        for name in now.schema.names:
            (bounds, values), earlier_values = flatten(now[name]), flatten(before[name])[1]
            differs = values != (self.renumbering.forth(earlier_values) if name == "other" else earlier_values)
            flags[alike[owners(bounds)[differs]]] = True
        return flags


def _with_neighbors(own: StoredTable, edges: Edges, block: range) -> tuple[Part, int, int, int]:
    numbers = numbers_in(block)
    itself, relinked, links = own.values(numbers, "itself"), own.values(numbers, "relinked"), edges.links(numbers)
    everything = itself | relinked
    everything[owners(links.indptr)[own.values(links.indices, "content") & (links.data > 0)]] = True
    part = _stored(itself=itself, neighborhood=everything)
    return part, int(everything.sum()), int(itself.sum()), int(relinked.sum())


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
    own, counterparts = lists[change].of(block).first(k), to_other(numbers_in(block))
    others = np.sort(lists[other].of(counterparts[counterparts != ABSENT]).first(k).keys)
    alone = own.take(
        positions_in(others, pair_keys(counterparts[own.src - block.start], to_other(own.dst))) == len(others)
    )
    src, dst = (vertices[change].take(end, ["id"])["id"] for end in (alone.src, alone.dst))
    yield pa.record_batch({"src": src, "dst": dst, "change": pa.repeat(change, len(src))})


def change_schema(id_type: pa.DataType) -> pa.Schema:
    return pa.schema({"src": id_type, "dst": id_type, "change": pa.string()})


def _stored(**columns: np.ndarray) -> Part:
    return Part.write(pa.record_batch(columns))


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
