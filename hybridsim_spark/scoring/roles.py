"""From `sources`, `targets`, `same` and `different` to each vertex's role in the pair rules."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from hybridsim_spark.core.arrays import Ints, numbers_in, spans
from hybridsim_spark.core.arrow import Batches
from hybridsim_spark.core.columns import find, quoted
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.corpus import Corpus
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.runtime.spark.tasks import Keyed
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.rules import Group, Rules, role_columns

SIDES = ("sources", "targets")


def pair_rules(corpus: Corpus, sources: DataFrame | None, targets: DataFrame | None, components: Ints | None) -> Rules:
    """`components` has a value for each vertex that acts as one more `same` column."""
    settings, vertices, tasks = corpus.settings, corpus.vertices, corpus.tasks
    linked = corpus.edges if settings.exclude_linked else None
    given = {side: table for side, table in zip(SIDES, (sources, targets), strict=True) if table is not None}
    if not (given or settings.same or settings.different) and components is None:
        return Rules.everyone(vertices.size, linked)
    for name in (*settings.same, *settings.different):
        if pa.types.is_nested(vertices.type_of(name)):
            raise InputError(f'same and different compare plain values, and "{name}" holds {vertices.type_of(name)}.')

    listed = [_listed(corpus, table, side) for side, table in given.items()]
    assign = _Assign(vertices, settings.same, settings.different, tuple(given), components)
    found = tasks.run("pair rules", assign, corpus.blocks, sum(listed[1:], listed[0]) if listed else None)
    for side, id in sorted(stranger for _, strangers in found for stranger in strangers)[:1]:
        corpus.numbering.refuse(id, f"The {SIDES[side]} table")
    table = StoredTable.of(part for part, _ in found)
    groups = tasks.call("count the groups", count_groups, table, packed_groups(vertices.size))
    return Rules(vertices.size, groups, table, linked)


def _listed(corpus: Corpus, table: DataFrame, side: str) -> Keyed:
    name = table.columns[0] if len(table.columns) == 1 else find(corpus.settings.id, table.columns, f"The {side} table")
    numbered = corpus.numbering.with_numbers(table.select(quoted(name).alias("chosen")), "chosen")
    key = f"coalesce(chosen_number div {len(corpus.blocks[0])}, 0) as key"
    rows = numbered.selectExpr(key, "chosen_number", f"{SIDES.index(side)} as side", "missing")
    return Keyed(rows, ("chosen_number", "side", "missing"))


@dataclass(frozen=True)
class _Assign:
    vertices: Vertices
    same: tuple[str, ...]
    different: tuple[str, ...]
    listed: tuple[str, ...]
    components: Ints | None

    def __call__(self, block: range, batches: Batches = ()) -> tuple[Part, list[tuple[int, str]]]:
        """Also return the first of the listed ids that no vertex has."""
        numbers = numbers_in(block)
        strangers: list[tuple[int, str]] = []
        flags = np.array([np.full(len(block), side not in self.listed) for side in SIDES])
        for batch in batches:
            known, unknown = batch.filter(batch["missing"].is_null()), batch.filter(batch["missing"].is_valid())
            flags[known["side"].to_numpy(), known["chosen_number"].to_numpy() - block.start] = True
            strangers = sorted(
                [*strangers, *zip(*unknown.select(["side", "missing"]).to_pydict().values(), strict=True)]
            )[:1]
        same, different = (self.vertices.columns(numbers, names) for names in (self.same, self.different))
        same += [] if self.components is None else [pa.array(self.components[numbers])]
        return Part.write(role_columns(same, different, flags)), strangers


def count_groups(table: StoredTable, packed: int) -> tuple[Group, ...]:
    """Count each group that can have a pair. Small ones are put together, up to `packed` vertices."""
    is_source, is_target = table.column("is_source"), table.column("is_target")
    codes, rows = np.unique(table.column("group"), return_inverse=True)
    counts = np.array([np.bincount(rows, side, len(codes)) for side in (is_source, is_target, is_source | is_target)])
    packs = spans(counts[2], packed)
    groups = (Group(int(codes[pack][0]), int(codes[pack][-1]), *counts[:, pack].sum(axis=1).tolist()) for pack in packs)
    return tuple(group for group in groups if group.sources and group.targets)


def packed_groups(size: int) -> int:
    """Small groups share a bucket up to this many vertices."""
    return max(1024, size // 512)
