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

BLUE, ORANGE, GREY = "#1f5fa8", "#c8600a", "#667085"
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "svg.hashsalt": "hybridsim",
}
NAMES = {
    "knn_accuracy": "Nearest-neighbour accuracy",
    "precision_at_k": "Precision at {k}",
    "link_auc": "Link AUC",
    "link_recall_at_k": "Link recall at {k}",
}


def render(figures: dict[str, Any], tested: pd.DataFrame | None, examples: list[dict[str, Any]]) -> str:
    rows = figures["by_content_weight"]
    names = {key: name.format(k=figures["k"]) for key, name in NAMES.items() if rows[0][key] is not None}
    with rc_context(STYLE):
        quality = {name: _image(_quality(figures, key, name)) for key, name in names.items()}
        weights = {
            "Content alone": 1.0,
            f"Hybrid, content weight {figures['example_weight']}": figures["example_weight"],
        }
        spreads = (
            {} if tested is None else {name: _image(_spread(tested, weight, name)) for name, weight in weights.items()}
        )
    baseline = figures["adamic_adar"] or {}
    beaten = [
        names[key] for key, value in baseline.items() if value is not None and value > max(row[key] for row in rows)
    ]
    template = jinja2.Environment(autoescape=True).from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(**figures, names=names, quality=quality, spreads=spreads, beaten=beaten, examples=examples)


def _axes(title: str, label: str) -> Axes:
    axes = Figure(figsize=(4.8, 3.1), layout="constrained").subplots()
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_xlabel(label)
    return axes


def _quality(figures: dict[str, Any], key: str, name: str) -> Axes:
    axes, rows = (
        _axes(name, "Content weight (1 is content alone)"),
        pd.DataFrame(figures["by_content_weight"]),
    )
    axes.plot(rows.content_weight, rows[key], "o-", color=BLUE, markersize=4, label="Hybrid")
    axes.axvline(figures["recommended_content_weight"], color=GREY, linestyle=":", label="Recommended")
    if (baseline := (figures["adamic_adar"] or {}).get(key)) is not None:
        axes.axhline(baseline, color=ORANGE, linestyle="--", label="Adamic–Adar")
    axes.legend(frameon=False)
    return axes


def _spread(tested: pd.DataFrame, weight: float, name: str) -> Axes:
    axes, scores = _axes(name, "Score"), weight * tested.content + (1 - weight) * tested.contextual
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
