"""Cleaning the edge table into a simple graph."""

import logging
from dataclasses import dataclass

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from hybridsim_spark.columns import column, find_ends, quoted, steady
from hybridsim_spark.errors import InputError
from hybridsim_spark.graph.vertices import Vertices, rounded_id
from hybridsim_spark.settings import Settings
from hybridsim_spark.spark.stages import Stages

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Edges:
    # A row for each edge: low < high, the weight of `high` in low's neighbourhood (up), the reverse
    # (down), and the length. A weight of 0 means "linked, but no neighbour".
    frame: DataFrame
    count: int
    self_loops: int
    dangling: int
    isolated: int

    @property
    def arcs(self) -> DataFrame:
        """Each edge from both of its ends: owner, other, weight."""
        return _arcs(self.frame)

    def shares(self, vertices: Vertices) -> DataFrame:
        """Each neighbour's share of its owner's mean: owner, other, share. A vertex with none has itself."""
        arcs = self.arcs.where("weight > 0")
        totals = arcs.groupBy("owner").agg(steady(F.sum("weight")).alias("total"))
        owners = vertices.frame.selectExpr("number as owner").join(totals.hint("merge"), "owner", "left")
        joined = owners.join(arcs.hint("merge"), "owner", "left")
        return joined.selectExpr("owner", "coalesce(other, owner) as other", "coalesce(weight / total, 1D) as share")


def _arcs(frame: DataFrame) -> DataFrame:
    return frame.selectExpr("stack(2, low, high, up, high, low, down) as (owner, other, weight)")


def select_ends(table: DataFrame, settings: Settings, what: str, **more: str | None) -> DataFrame:
    """Select a table's ends as `src` and `dst`, and any `more` columns under new names."""
    src, dst = find_ends(settings.src, settings.dst, table.columns, what)
    others = [column(table, name, what).alias(alias) for alias, name in more.items() if name]
    return table.select(quoted(src).alias("src"), quoted(dst).alias("dst"), *others)


def clean_edges(
    table: DataFrame, vertices: Vertices, settings: Settings, stages: Stages, length: str | None = None
) -> Edges:
    """Drop loops and edges with an unknown end, and merge repeats. `length` names a column to carry along."""
    amounts = {"weight": settings.edge_weight, "length": length}
    rows = select_ends(table, settings, "The edge table", **amounts)
    for alias, name in amounts.items():
        rows = rows.withColumn(alias, F.expr(f"try_cast({alias} as double)" if name else "1D"))
    rows = vertices.with_numbers(rows, "src", "dst")
    merged = stages.keep(_merge(rows, settings))

    real = "low < high"
    found = merged.selectExpr(
        f"count_if({real}) as edges",
        "coalesce(sum(if(low = high and low >= 0, `rows`, 0)), 0) as loops",
        "coalesce(sum(if(low < 0, `rows`, 0)), 0) as dangling",
        "coalesce(sum(`rows`), 0) as `rows`",
        "max(rounded) as rounded",
        *(
            f"min(if({real} and bad_{alias}, shiftleft(bigint(low), 32) + high, null)) as bad_{alias}"
            for alias in amounts
        ),
    ).collect()[0]
    _refuse_faults(found, rows, vertices, settings, amounts)
    if found.loops or found.dangling:
        log.warning("Dropped %d self-loops and %d edge rows with a null or unknown end.", found.loops, found.dangling)

    frame = merged.where(real).select("low", "high", "up", "down", "length")
    connected = _arcs(frame).where("weight > 0").select("owner").distinct().count()
    return Edges(frame, found.edges, found.loops, found.dangling, vertices.size - connected)


def _merge(rows: DataFrame, settings: Settings) -> DataFrame:
    """Group the rows by edge. All dangling rows fall in the one group (−1, −1)."""

    def total(condition: str) -> str:
        if not settings.edge_weight:
            return f"max(if({condition}, 1D, 0D))"
        # Sorted, so that the sum does not depend on the order of the rows.
        return f"aggregate(sort_array(collect_list(if({condition}, weight, null))), 0D, (a, b) -> a + b)"

    known = "src_number is not null and dst_number is not null"
    merged = rows.groupBy(
        F.expr(f"if({known}, least(src_number, dst_number), -1) as low"),
        F.expr(f"if({known}, greatest(src_number, dst_number), -1) as high"),
    ).agg(
        F.expr(f"{total('src_number < dst_number')} as forward"),
        F.expr(f"{total('src_number > dst_number')} as backward"),
        F.expr("min(length) as length"),
        F.expr("count(*) as `rows`"),
        F.max(F.coalesce(*(rounded_id(end, rows.schema[end].dataType) for end in ("src", "dst")))).alias("rounded"),
        *(F.expr(f"bool_or({x} is null or {x} < 0 or {x} > 1e300) as bad_{x}") for x in ("weight", "length")),
    )
    either = "greatest(forward, backward)"
    up, down = {"both": (either, either), "out": ("forward", "backward"), "in": ("backward", "forward")}[
        settings.direction
    ]
    return merged.withColumns({"up": F.expr(up), "down": F.expr(down)}).drop("forward", "backward")


def _refuse_faults(
    found: Row, rows: DataFrame, vertices: Vertices, settings: Settings, amounts: dict[str, str | None]
) -> None:
    if found.rounded is not None and found.rounded != float("inf"):
        raise InputError(
            f"The edge table holds ids as floating-point numbers, and {found.rounded:.0f} is too large to have "
            "kept its last digits. Save the ids as integers or text."
        )
    if found.dangling > found.rows / 2 and not settings.allow_dangling:
        unknown = rows.where("src_number is null or dst_number is null").select("src", "dst").take(3)
        known = vertices.frame.select("id").take(5)
        raise InputError(
            f"{found.dangling:,} of {found.rows:,} edge rows have an end that is no vertex. Such rows: "
            f"{', '.join(str(tuple(row)) for row in unknown)}. Vertex ids: {', '.join(repr(row.id) for row in known)}. "
            "Check the id, src and dst columns, or drop these rows with --allow-dangling."
        )
    for alias, name in amounts.items():
        if edge := found[f"bad_{alias}"]:
            ends = vertices.frame.where(F.col("number").isin(*divmod(edge, 2**32))).orderBy("id").select("id").collect()
            raise InputError(
                f'The edge column "{name}" is null, negative or not a finite number between "{ends[0].id}" and '
                f'"{ends[1].id}". Give every edge a {alias} of 0 or more.'
            )
