"""The pictures in the docs."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from hybridsim_spark.mining.page import BLUE, ORANGE, STYLE


@rc_context(STYLE)
def scaling(rows: list[dict[str, Any]], path: Path) -> None:
    figure, table = Figure(figsize=(6.4, 3.8), layout="constrained"), pd.DataFrame(rows)
    axes = figure.subplots()
    for method, colour in (("exact", BLUE), ("lsh", ORANGE)):
        own = table[table.method == method]
        axes.loglog(own.vertices, own.seconds, "o-", color=colour, label=method)
    axes.set(xlabel="Vertices", ylabel="Seconds, whole process", title="Jaccard, combined top-10, two cores")
    axes.minorticks_off()
    axes.set_xticks(sizes := table.vertices.unique(), [f"{size // 1000:,}k" for size in sizes])
    axes.set_yticks(times := [20, 50, 100, 200, 500, 1000], map(str, times))
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


@rc_context(STYLE)
def gains(rows: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, own in pd.DataFrame(rows).groupby("graph", sort=False):
        axes.plot(own.content_weight, own.knn_accuracy, "o-", markersize=4, label=name)
    axes.set(xlabel="Content weight (1 is content alone)", ylabel="Nearest-neighbour accuracy")
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})
