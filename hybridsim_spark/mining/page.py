"""An evaluation as one self-contained HTML page."""

import base64
import io
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hybridsim_spark.mining.advice import OBJECTIVES
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.lists import Scored

BLUE, GREEN, ORANGE, GREY = "#1f5fa8", "#1b8a5a", "#c8600a", "#667085"
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "svg.hashsalt": "hybridsim",
}
LINES = {"by_content_weight": (BLUE, "o-"), "profile_by_content_weight": (GREEN, "s-")}


def render(figures: dict[str, Any], tested: pd.DataFrame | None, examples: list[dict[str, Any]]) -> str:
    rows = [row for key in LINES for row in figures[key]]
    names = {
        key: name[0].upper() + name[1:].format(k=figures["k"])
        for key, name in OBJECTIVES.items()
        if all(row[key] is not None for row in rows)
    }
    with rc_context(STYLE):
        quality = {name: _image(_quality(figures, key, name)) for key, name in names.items()}
        shown = [] if tested is None else [row for row in figures["concentration"] if row["table"] != "neighbor"]
        spreads = {_heading(row): _image(_spread(tested, row)) for row in shown}
    baseline = figures["adamic_adar"] or {}
    beaten = [name for key, name in names.items() if (baseline.get(key) or 0) > max(row[key] for row in rows)]
    template = jinja2.Environment(autoescape=True).from_string((files(__package__) / "page.html").read_text("utf-8"))
    more = {"rows": rows, "names": names, "quality": quality, "spreads": spreads, "beaten": beaten}
    return template.render(**figures, **more, examples=examples, heading=_heading)


def _heading(row: dict[str, Any]) -> str:
    return (
        "Content alone" if row["content_weight"] == 1 else f"{row['table'].title()}, weight {row['content_weight']:g}"
    )


def _axes(title: str, label: str, size: tuple[float, float]) -> Axes:
    axes = Figure(figsize=size, layout="constrained").subplots()
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_xlabel(label)
    return axes


def _quality(figures: dict[str, Any], key: str, name: str) -> Axes:
    axes, chosen = _axes(name, "Content weight (1 is content alone)", (4.8, 3.3)), figures["recommendation"]
    for line, (colour, marks) in LINES.items():
        if len(rows := pd.DataFrame(figures[line])):
            axes.plot(rows.content_weight, rows[key], marks, color=colour, markersize=4, label=rows.table[0].title())
            low, high = np.array(list(rows[f"{key}_interval"])).T
            axes.fill_between(rows.content_weight, low, high, color=colour, alpha=0.15, linewidth=0)
    ring: dict[str, Any] = {"markersize": 11, "color": "black", "fillstyle": "none", "label": "Recommended"}
    axes.plot([chosen["content_weight"]], [chosen[key]], "o", **ring)
    if (baseline := (figures["adamic_adar"] or {}).get(key)) is not None:
        axes.axhline(baseline, color=ORANGE, linestyle="--", label="Adamic–Adar")
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=4, fontsize=8, columnspacing=1)
    return axes


def _spread(tested: pd.DataFrame, row: dict[str, Any]) -> Axes:
    ends, halves = (tested.src_number, tested.dst_number), (tested.neighbor, 2 * tested.contextual - tested.neighbor)
    terms = Scored(*ends, tested.content, *halves, tested.get("surroundings"))
    axes, scores = _axes(_heading(row), "Score", (3.2, 2.5)), Blend.of(row["table"], row["content_weight"])(terms)
    low, high = np.quantile(scores, [0, 0.995])
    bins = list(np.linspace(low, high if high > low + 1e-9 * (1 + abs(low)) else low + 1, 31))
    for linked, colour, label in ((False, GREY, "Unlinked pairs"), (True, BLUE, "Held-out edges")):
        axes.hist(scores[tested.linked == linked].clip(upper=high), bins, color=colour, alpha=0.6, label=label)
    axes.set_ylabel("Pairs")
    axes.legend(frameon=False)
    return axes


def _image(axes: Axes) -> str:
    svg = io.BytesIO()
    figure: Any = axes.figure
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
