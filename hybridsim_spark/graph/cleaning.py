"""From the edge table to a simple graph: a join to the vertex numbers, and a grouping by vertex."""

import logging
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hybridsim_spark.core.arrays import Floats, Ints, offsets, pair_keys, run_bounds, split_keys
from hybridsim_spark.core.arrow import Batches, lists
from hybridsim_spark.core.columns import column, find_ends, quoted
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.edges import Edges, edge_blocks
from hybridsim_spark.graph.numbering import Numbering
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.runtime.spark.tasks import Keyed
from hybridsim_spark.runtime.storage import Part, StoredTable

log = logging.getLogger(__name__)

LISTED_IDS = 5


def select_ends(table: DataFrame, settings: Settings, what: str, **more: str | None) -> DataFrame:
    """Select a table's ends as `src` and `dst`, and any `more` columns under new names."""
    src, dst = find_ends(settings.src, settings.dst, table.columns, what)
    others = [column(table, name, what).alias(alias) for alias, name in more.items() if name]
    return table.select(quoted(src).alias("src"), quoted(dst).alias("dst"), *others)


def edge_rows(table: DataFrame, settings: Settings, length: str | None) -> DataFrame:
    """Apply `edge_where`, and select src, dst and any weight and length. Nothing is computed."""
    if settings.edge_where is not None:
        try:
            table = table.where(settings.edge_where)
            _ = table.schema  # Connect analyses a plan only when it is asked
        except PySparkException as error:
            reason = str(error).strip().splitlines()[0].partition("SQLSTATE")[0].strip()
            raise InputError(f"edge_where is no condition on the edge table: {reason}") from None
    return select_ends(table, settings, "The edge table", weight=settings.edge_weight, length=length)


def clean_edges(rows: DataFrame, numbering: Numbering, settings: Settings, length: str | None = None) -> Edges:
    """Take `edge_rows`. Drop loops and edges with an unknown end, and merge repeats."""
    vertices, named = numbering.vertices, {"weight": settings.edge_weight, "length": length}
    amounts = {alias: name for alias, name in named.items() if name}
    blocks = edge_blocks(vertices.size, settings.task_bytes)
    # An edge goes to the blocks of both of its ends, and all rows with one unknown id to one block.
    homes = f"array_distinct(array(src_number div {len(blocks[0])}, dst_number div {len(blocks[0])}))"
    values = {
        "src_number": "coalesce(src_number, -1)",
        "dst_number": "coalesce(dst_number, -1)",
        "missing": "missing",
        **{alias: f"try_cast({alias} as double)" for alias in amounts},
        **{f"{alias}_text": f"if(try_cast({alias} as double) is null, string({alias}), null)" for alias in amounts},
        **{f"{end}_rounded": sql for end in ("src", "dst") if (sql := _rounded(end, rows.schema[end].dataType))},
    }
    numbered = numbering.with_numbers(rows, "src", "dst")
    keyed = numbered.select(
        F.expr(f"explode(if(missing is null, {homes}, array(pmod(xxhash64(missing), {len(blocks)})))) as key"),
        *(F.expr(sql).alias(name) for name, sql in values.items()),
    )
    group = _Group(vertices, amounts, settings.direction)
    found = numbering.tasks.run("join the edges, and group them by vertex", group, blocks, Keyed(keyed, tuple(values)))

    total, loops, dangling, arcs, isolated = np.sum([block.counts for block in found], axis=0).tolist()
    missing = sorted((-count, id) for block in found for id, count in block.missing)[:LISTED_IDS]
    edges = Edges(
        StoredTable.of(block.part for block in found), arcs // 2, isolated, loops, dangling,
        tuple(id for _, id in missing),
    )  # fmt: skip
    commonest = ", ".join(f'"{id[:60]}" ({-count:,})' for count, id in missing)
    if dangling > total / 2 and not settings.allow_dangling:
        known = numbering.tasks.call("some ids", vertices.ids, np.arange(min(LISTED_IDS, vertices.size))).to_pylist()
        raise InputError(
            f"{dangling:,} of {total:,} edge rows have an end that is no vertex. The commonest: {commonest}. "
            f"Vertex ids: {', '.join(map(repr, known))}. "
            "Check the id, src and dst columns, or drop these rows with --allow-dangling."
        )
    if loops or dangling:
        log.warning(
            "Dropped %s self-loops and %s edge rows with a null or unknown end.%s",
            f"{loops:,}", f"{dangling:,}", f" The commonest: {commonest}." if dangling else "",
        )  # fmt: skip
    return edges


def _rounded(end: str, kind: T.DataType) -> str | None:
    """SQL for a floating-point id that is too large to have kept its last digits, or null."""
    if not isinstance(kind, T.FloatType | T.DoubleType):
        return None
    exact_below = 2 ** (24 if isinstance(kind, T.FloatType) else 53)
    return f"if(abs({end}) >= {exact_below}D and abs({end}) < double('inf'), double({end}), null)"


class _Grouped(NamedTuple):
    part: Part
    counts: tuple[int, ...]  # rows, loops, dangling rows, arcs, isolated vertices
    missing: list[tuple[str, int]]


@dataclass(frozen=True)
class _Group:
    vertices: Vertices
    amounts: dict[str, str]
    direction: str

    def __call__(self, block: range, batches: Batches) -> _Grouped:
        missing: Counter[str] = Counter()
        ends = [np.empty((2, 0), np.int32)]
        amounts: list[Floats] = [np.empty((len(self.amounts), 0))]
        own = loops = 0
        for batch in batches:
            src, dst = batch["src_number"].to_numpy(), batch["dst_number"].to_numpy()
            known = (src >= 0) & (dst >= 0)
            missing.update(batch["missing"].drop_null().to_pylist())
            own += int(np.sum(known & (src >= block.start) & (src < block.stop)))
            loops += int(np.sum(known & (src == dst)))
            real = known & (src != dst)
            ends.append(np.array([src[real], dst[real]]))
            amounts.append(self._checked(batch, real))
        src, dst = np.hstack(ends)
        table, isolated = self._merged(block, src, dst, dict(zip(self.amounts, np.hstack(amounts), strict=True)))
        dangling, commonest = missing.total(), sorted(missing.items(), key=lambda item: (-item[1], item[0]))
        counts = own + dangling, loops, dangling, len(table["other"].values), isolated
        return _Grouped(Part.write(table), counts, commonest[:LISTED_IDS])

    def _checked(self, batch: pa.RecordBatch, real: np.ndarray) -> Floats:
        """Return the real edges' amounts, as (amounts, edges)."""
        for name in {"src_rounded", "dst_rounded"} & set(batch.schema.names):
            for id in batch[name].drop_null()[:1].to_pylist():
                raise InputError(
                    f"The edge table holds ids as floating-point numbers, and {id:.0f} is too large to have "
                    "kept its last digits. Save the ids as integers or text."
                )
        found = np.empty((len(self.amounts), len(batch)))
        for values, (alias, name) in zip(found, self.amounts.items(), strict=True):
            values[:] = batch[alias].to_numpy(zero_copy_only=False)
            for row in np.flatnonzero(real & ~((values >= 0) & (values <= 1e300)))[:1]:
                a, b = self.vertices.ids(np.sort([batch[end][row].as_py() for end in ("src_number", "dst_number")]))
                text = batch[f"{alias}_text"][row].as_py()
                fault = f'holds the text "{text[:60]}"' if text else "is null, negative or not a finite number"
                raise InputError(
                    f'The edge column "{name}" {fault} between "{a}" and "{b}". '
                    f"Give every edge a {alias} that is a number, 0 or more."
                )
        return found[:, real]

    def _merged(self, block: range, src: Ints, dst: Ints, amounts: dict[str, Floats]) -> tuple[pa.RecordBatch, int]:
        """Merge the rows of each edge. Return the block's rows of `Edges.table`, and how many have no neighbour."""
        outward, inward = ((end >= block.start) & (end < block.stop) for end in (src, dst))
        keys = np.concatenate([pair_keys(src[outward], dst[outward]), pair_keys(dst[inward], src[inward])])
        values = {name: np.concatenate([amount[outward], amount[inward]]) for name, amount in amounts.items()}
        # Sorted by weight too, so that a sum does not depend on the order of the rows.
        order = np.lexsort((values["weight"], keys)) if "weight" in values else np.argsort(keys)
        starts, is_out = run_bounds(keys[order])[:-1], order < np.count_nonzero(outward)
        weights, merge = (values["weight"][order], np.add) if "weight" in values else (np.uint8(1), np.maximum)
        out, into = (merge.reduceat(weights * wanted, starts) for wanted in (is_out, ~is_out))
        weight = {"both": np.maximum(out, into), "out": out, "in": into}[self.direction]

        owner, other = split_keys(keys[order[starts]])
        bounds = offsets(np.bincount(owner - block.start, minlength=len(block)))
        columns = {"other": other, "weight": weight}
        if "length" in values:
            columns["length"] = np.minimum.reduceat(values["length"][order], starts)
        isolated = len(block) - (len(run_bounds(owner[weight > 0])) - 1)
        return pa.record_batch({name: lists(bounds, column) for name, column in columns.items()}), isolated
