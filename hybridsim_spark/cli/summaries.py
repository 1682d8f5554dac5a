"""The text that commands print when they end."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hybridsim_spark.app.wording import concentration
from hybridsim_spark.core.display import WIDEST
from hybridsim_spark.measures import MEASURES, options_of

if TYPE_CHECKING:
    from hybridsim_spark.search.forecast import Estimate

SHOWN = 8


def best_pairs(closest: list[dict[str, Any]], table: str) -> str:
    """A few of the closest pairs, each in one direction only."""
    scores = [table] if table == "content" else [table, "content"]
    rows: dict[frozenset[str], list[str]] = {}
    for row in closest:
        cells = [*(f"{row[score]:.3f}" for score in scores), _title(row, "src"), _title(row, "dst")]
        rows.setdefault(frozenset(str(row[end]) for end in ("src", "dst")), cells)
    return "The closest pairs:\n" + _grid([*scores, "src", "dst"], list(rows.values())[:SHOWN]) + "\n" if rows else ""


def _title(row: dict[str, Any], end: str) -> str:
    shown = [value for name, value in row.items() if name.startswith(f"{end}_")] or [row[end]]
    return " | ".join(str(value) for value in shown if value is not None)[:WIDEST]


def closest_list(rows: list[dict[str, Any]]) -> str:
    """A query's rows."""
    if not rows:
        return "No vertex is close to it."
    header = list(dict.fromkeys(["rank", *rows[0]]))

    def cell(name: str, value: Any) -> str:
        if name.startswith("dst"):
            return "" if value is None else str(value)[: WIDEST if name != "dst" else None]
        return f"{value:.3f}" if isinstance(value, float) else str(value)

    return _grid(header, [[cell(name, row[name]) for name in header] for row in rows]).rstrip()


def refresh(notes: dict[str, Any] | None) -> str:
    if not notes:
        return ""
    if notes["reason"]:
        return f"This was a full run. {notes['reason']}\n"
    return f"Refreshed. Vertices: {', '.join(f'{count:,} {fate}' for fate, count in notes['vertices'].items())}.\n"


def table_list(tables: dict[str, dict[str, Any]], folder: str) -> str:
    from hybridsim_spark.search.audit import rounded_down  # which a query has no need of

    lines = []
    for name, found in tables.items():
        recall = "" if found["recall"] is None else f" (recall {rounded_down(found['recall'])})"
        lines += [f"{found['rows']:,} rows in {folder}/{name}{recall}", *concentration(**found["concentration"])]
    return "\n".join(lines)


def estimate(table: str, found: "Estimate") -> str:
    lines = [f"pairs: {found.pairs:,}", f"rows: {found.rows:,}", f"bytes: {found.bytes:,}"]
    lines += [
        f"core-hours, {method}: {hours:.{2 if hours >= 0.1 else 4}f}" for method, hours in found.core_hours.items()
    ]
    return "\n  ".join([f"The {table} table, estimated from a sample", *lines])


def recommendations(notes: dict[str, Any], folder: str) -> str:
    written, held_out = f"{notes['rows']:,} rows in {folder}/recommendations", notes["held_out"]
    if notes["ranked_by"] == "combined":
        return f"{written}, ranked by the combined score: there are too few edges to learn from."
    if notes["ranked_by"] == "walks":
        return f"{written}, ranked by the walks' vote: there are too few interactions to learn from."
    counted, hidden, parts = "vertices", "edges", {"recall": held_out}
    if "users" in held_out:
        counted, hidden = "users", "interactions"
        parts = {"all items": held_out, "known items": held_out["known_items"], "new items": held_out["new_items"]}
    if not held_out[counted]:
        return written
    title = f"Recall at {held_out['k']} of held-out {hidden}, on {held_out[counted]:,} {counted}:\n"
    recalls = {name: part["recall"] for name, part in parts.items() if part[counted]}
    rows = [[method, *(f"{own[method]:.3f}" for own in recalls.values())] for method in held_out["recall"]]
    return title + _grid(["method", *recalls], rows) + "\n" + written


def matches(notes: dict[str, Any], folder: str) -> str:
    first, other = notes["records"].values()
    written = f"{notes['rows']:,} rows in {folder}/matches, from {first:,} and {other:,} records."
    if notes["rows"]:
        written += f" Their mean confidence is {notes['mean_confidence']:.3f}."
    rows = [
        [f"{row['threshold']:g}", f"{row['rows']:,}", f"{row['precision']:.3f}", f"{row['recall']:.3f}"]
        for row in notes["truth"] or ()
        if row["judged"]
    ]
    return (_grid(["threshold", "rows", "precision", "recall"], rows) + "\n" if rows else "") + written


def clusters(report: dict[str, Any], folder: str) -> str:
    how = report["algorithm"] + (f", hops: {report['hops']}" if "hops" in report else "")
    worded, rows = any(row["terms"] for row in report["largest"]), []
    for row in report["largest"][:SHOWN]:
        terms = ", ".join(row["terms"][:5])[:WIDEST]
        typical = row["titles"][0] or ", ".join(map(str, row["members"][:3]))
        rows.append([str(row["cluster"]), f"{row['size']:,}", *[terms] * worded, typical[:WIDEST]])
    lines = [
        f"{report['clusters']:,} clusters in {folder}/clusters ({how}). The largest:",
        _grid(["cluster", "size", *["terms"] * worded, "typical"], rows).rstrip(),
    ]
    if "nmi" in report:
        accuracy = "" if report["accuracy"] is None else f", accuracy {report['accuracy']:.3f}"
        lines.append(f"Against the labels: NMI {report['nmi']:.3f}{accuracy}.")
    return "\n".join(lines)


def predictions(report: dict[str, Any], folder: str) -> str:
    if not report["unlabelled"]:
        return f"Nothing to predict: 0 rows in {folder}/predictions"
    made = f"Predicted a label for {report['predicted']:,} of the {report['unlabelled']:,} vertices that had none"
    lines = [f"{made}: {folder}/predictions"]
    if trial := report["leave_one_out"]:
        hybrid = report["table"] != "content"
        choice = (
            f"the {report['table']} table at content weight {report['content_weight']}" if hybrid else "content alone"
        )
        against = f", against {trial['content_accuracy']:.3f} for content alone" if hybrid else ""
        accuracy = f"Its leave-one-out accuracy on {trial['sample']:,} labelled vertices is {trial['accuracy']:.3f}"
        lines.insert(0, f"Chose {choice}. {accuracy}{against}.")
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
    lines.append("\nAny distance takes as_similarity=true, and any similarity up to 1 takes as_distance=true.")
    return "\n".join(lines)


def _grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    grid, text = Table(*header, box=None), io.StringIO()
    for row in rows:
        grid.add_row(*(Text(" ".join(cell.split())) for cell in row))
    Console(file=text, width=4 * WIDEST + 40, color_system=None).print(grid)
    return "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines())
