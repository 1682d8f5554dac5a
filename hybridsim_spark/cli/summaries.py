"""The text that commands print when they end."""

import io
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hybridsim_spark.columns import quoted
from hybridsim_spark.forecast import Estimate
from hybridsim_spark.lsh.audit import rounded_down
from hybridsim_spark.measures import MEASURES, options_of

SHOWN = 8
WIDEST = 48


def best_pairs(written: DataFrame, table: str, distance: bool) -> str:
    """A few of the closest pairs, each in one direction only."""
    closest = written.orderBy(F.rint(F.col(table) * (1e9 if distance else -1e9)), "src", "dst")
    shown = {end: [name for name in written.columns if name.startswith(f"{end}_")] or [end] for end in ("src", "dst")}
    titles = (
        F.substring(F.concat_ws(" | ", *(quoted(name).cast("string") for name in shown[end])), 1, WIDEST)
        for end in shown
    )
    scores = [table] if table == "content" else [table, "content"]
    rows: dict[frozenset[str], list[str]] = {}
    for row in closest.select("src", "dst", *scores, *titles).take(2 * SHOWN):
        rows.setdefault(frozenset(map(str, row[:2])), [*(f"{score:.3f}" for score in row[2:-2]), *row[-2:]])
    return "The closest pairs:\n" + _grid([*scores, "src", "dst"], list(rows.values())[:SHOWN]) + "\n" if rows else ""


def table_list(tables: dict[str, dict[str, Any]], folder: str) -> str:
    return "\n".join(
        f"{found['rows']:,} rows in {folder}/{name}"
        + ("" if found["recall"] is None else f" (recall {rounded_down(found['recall'])})")
        for name, found in tables.items()
    )


def estimate(table: str, found: Estimate) -> str:
    lines = [f"pairs: {found.pairs:,}", f"rows: {found.rows:,}", f"bytes: {found.bytes:,}"]
    lines += [
        f"core-hours, {method}: {hours:.{2 if hours >= 0.1 else 4}f}" for method, hours in found.core_hours.items()
    ]
    return "\n  ".join([f"The {table} table, estimated from a sample", *lines])


def clusters(report: dict[str, Any], sizes: list[int], folder: str) -> str:
    largest = ", ".join(f"{size:,}" for size in sizes)
    lines = [f"{report['clusters']:,} clusters in {folder}/clusters. The largest: {largest}."]
    if report.get("nmi") is not None:
        lines.append(f"Against the labels: NMI {report['nmi']:.3f}, accuracy {report['accuracy']:.3f}.")
    return "\n".join(lines)


def measure_list() -> str:
    lines = []
    for name, kind in MEASURES.items():
        traits = ["distance" if kind.distance else "similarity", *(["lsh"] if kind.hashable else [])]
        options = [(option, spec.default) for option, spec in options_of(kind).items() if not option.startswith("as_")]
        listed = ", ".join(
            option if default in (None, ()) else f"{option}={str(default).lower()}" for option, default in options
        )
        lines += [
            f"{name} ({', '.join(traits)})",
            f"    {(kind.__doc__ or '').splitlines()[0]}",
            f"    Options: {listed}",
        ]
    return "\n".join(
        [
            *lines,
            "",
            "Any distance takes as_similarity=true, and any similarity up to 1 takes as_distance=true.",
        ]
    )


def _grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    grid, text = Table(*header, box=None), io.StringIO()
    for row in rows:
        grid.add_row(*(Text(" ".join(cell.split())) for cell in row))
    Console(file=text, width=4 * WIDEST + 40, color_system=None).print(grid)
    return "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines())
