"""From `sources`, `targets`, `same` and `different` to each vertex's role in the pair rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Ints, numbers_in, spans
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.grouping import shuffled_by
from hybridsim_spark.graph.joining import join_known_ids
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.runtime.blocks import even_blocks
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock, Shuffle
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.rules import RUN, Group, Rules, role_columns

SIDES = ("sources", "targets")
LISTED = pa.schema({"id": pa.int32(), "side": pa.int8()})
COUNTS = pa.schema({"group": pa.int64(), "sources": pa.int32(), "targets": pa.int32(), "either": pa.int32()})


def pair_rules(corpus: Corpus, sources: Dataset | None, targets: Dataset | None, components: Ints | None) -> Rules:
    """`components` has a value for each vertex that acts as one more `same` column."""
    settings, vertices, runner = corpus.settings, corpus.vertices, corpus.runner
    linked = corpus.edges if settings.exclude_linked else None
    given = {side: table for side, table in zip(SIDES, (sources, targets), strict=True) if table is not None}
    if not (given or settings.same or settings.different) and components is None:
        return Rules.everyone(vertices.size, linked)
    for name in (*settings.same, *settings.different):
        if pa.types.is_nested(vertices.type_of(name)):
            raise InputError(f'same and different compare plain values, and "{name}" holds {vertices.type_of(name)}.')

    listed = [_listed(corpus, table, side) for side, table in given.items()]
    assign = _Assign(vertices, settings.same, settings.different, tuple(given), components)
    reads = [vertices.rows, OwnBlock(vertices.order)] if settings.same or settings.different else []
    table = StoredTable.of(runner.map("apply the pair rules", assign, corpus.blocks, reads=reads, rows=listed))
    return Rules(vertices.size, _groups(runner, table), table, linked)


def _listed(corpus: Corpus, table: Dataset, side: str) -> Shuffle:
    title, runner = f"The {side} table", corpus.runner
    ids = table.pick(title, id=table.columns[0] if len(table.columns) == 1 else corpus.settings.id)
    numbers = join_known_ids(ids, ["id"], corpus.vertices, runner, title, partial(_on_side, SIDES.index(side)))
    return shuffled_by(runner, numbers, corpus.blocks, LISTED)


def _on_side(side: int, rows: pa.RecordBatch) -> dict[str, Ints]:
    return {"side": np.full(len(rows), side, np.int8)}


@dataclass(frozen=True)
class _Assign:
    vertices: Vertices
    same: tuple[str, ...]
    different: tuple[str, ...]
    listed: tuple[str, ...]
    components: Ints | None

    def __call__(self, block: range, batches: Batches = ()) -> Part:
        numbers = numbers_in(block)
        flags = np.array([np.full(len(block), side not in self.listed) for side in SIDES])
        for batch in batches:
            flags[batch["side"].to_numpy(), batch["id"].to_numpy() - block.start] = True
        same, different = (
            list(map(_one_zero, self.vertices.columns(numbers, names))) for names in (self.same, self.different)
        )
        same += [] if self.components is None else [pa.array(self.components[numbers])]
        return Part.write(role_columns(same, different, flags))


def _one_zero(values: pa.Array) -> pa.Array:
    """Adding 0 makes −0.0 a plain 0, which would else have a hash of its own."""
    return pc.add(values, pa.scalar(0, values.type)) if pa.types.is_floating(values.type) else values


def _groups(runner: Runner, table: StoredTable) -> tuple[Group, ...]:
    """Count each group that can have a pair. Groups are hashes, so equal ranges of them make even shards."""
    blocks = even_blocks(len(table), 1)
    count, pack = partial(_count, table, len(blocks)), partial(_pack, packed_groups(len(table)))
    counted = runner.shuffle("count the groups", count, blocks, COUNTS, reads=[OwnBlock(table)])
    return tuple(chain.from_iterable(runner.map("pack the groups", pack, range(len(blocks)), rows=[counted])))


def _count(table: StoredTable, shards: int, block: range) -> Iterator[pa.RecordBatch]:
    is_source, is_target, group = (np.asarray(column) for column in table.slice(block).columns[:3])
    codes, counts = _totals(group, [is_source, is_target, is_source | is_target])
    keys = ((codes >> 32) + 2**31) * shards >> 32
    yield pa.record_batch([keys, codes, *counts.astype(np.int32)], ["key", *COUNTS.names])


def _pack(packed: int, shard: int, batches: Batches) -> list[Group]:
    """Put small groups together, up to `packed` vertices."""
    group, *sides = columns_of(batches, group=np.int64, sources=np.int32, targets=np.int32, either=np.int32)
    (codes, counts), found = _totals(group, sides), []
    for pack in spans(counts[2], packed):
        sources, targets, either = counts[:, pack].sum(axis=1).tolist()
        if sources and targets:
            share = min(1.0, float(counts[2, pack] @ np.maximum(counts[2, pack], RUN)) / either**2)
            found.append(Group(int(codes[pack][0]), int(codes[pack][-1]), sources, targets, either, share))
    return found


def _totals(group: Ints, sides: list[np.ndarray]) -> tuple[Ints, np.ndarray]:
    """The distinct groups, ascending, and each side's sum for each."""
    codes, rows = np.unique(group, return_inverse=True)
    return codes, np.array([np.bincount(rows, side, len(codes)) for side in sides])


def packed_groups(size: int) -> int:
    """Small groups share a task up to this many vertices."""
    return max(RUN, size // 512)
