"""The quality of clusters and classes on real graphs, under default settings and beside baselines."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hybridsim_spark import classify, cluster

Figures = dict[str, Any]

CONTENT = {
    "cora": "words",
    "citeseer": "words",
    "pubmed": "weights",
    "amazon_photo": "words",
    "facebook_pages": "words",
    "webkb_wisconsin": "words",
    "wikispeedia": "text",
    "debian": "text",
}
CLUSTERED = tuple(name for name in CONTENT if name != "debian")  # whose exact tables would take most of the time
SEEDS = range(5)
HIDDEN_PERCENT = 30


def clusters(data: Path, names: Sequence[str] = CLUSTERED) -> Iterator[Figures]:
    """NMI with the publishers' labels: with five seeds for the default algorithm and content alone, else with one."""
    for name in names:
        vertices, edges = _read(data / name)
        count = pc.count_distinct(vertices["label"]).as_py()
        clustered = partial(_clustered, vertices, edges, content=CONTENT[name])
        runs, leiden = [clustered(clusters=count, seed=seed) for seed in SEEDS], clustered()
        yield {
            "graph": name,
            "classes": count,
            "nmi": mean(run["nmi"] for run in runs),
            "least_nmi": min(run["nmi"] for run in runs),
            "hops": [run["hops"] for run in runs],
            "content_nmi": mean(clustered(clusters=count, seed=seed, hops=0)["nmi"] for seed in SEEDS),
            "spectral_nmi": clustered(clusters=count, algorithm="spectral")["nmi"],
            "leiden_nmi": leiden["nmi"],
            "leiden_clusters": leiden["clusters"],
        }


def classes(data: Path, names: Sequence[str] = tuple(CONTENT)) -> Iterator[Figures]:
    """Accuracy on hidden labels, where a vertex with no prediction counts as wrong."""
    for name in names:
        classified = partial(_classified, *_read(data / name), content=CONTENT[name])
        baselines = {f"{table}_accuracy": classified(rank_by=table)["accuracy"] for table in ("content", "combined")}
        yield {"graph": name, **classified(), **baselines}


def _read(graph: Path) -> list[pa.Table]:
    return [pq.read_table(graph / f"{table}.parquet") for table in ("vertices", "edges")]


def _clustered(vertices: pa.Table, edges: pa.Table, **settings: Any) -> Figures:
    return cluster(vertices, edges, label="label", **settings).report


def _classified(vertices: pa.Table, edges: pa.Table, **settings: Any) -> Figures:
    hidden = np.random.default_rng(0).random(len(vertices)) < HIDDEN_PERCENT / 100
    shown = vertices.append_column("shown", pc.if_else(hidden, None, vertices["label"]))
    found = classify(shown, edges, label="shown", **settings)
    truth = vertices.select(["id", "label"]).rename_columns(["id", "truth"]).drop_null()
    rows, choice = found.toArrow().join(truth, "id", join_type="inner"), found.report
    return {
        "accuracy": pc.mean(pc.equal(rows["label"], rows["truth"]).fill_null(False)).as_py(),
        "table": choice["table"],
        "content_weight": choice["content_weight"],
        "leave_one_out": (choice["leave_one_out"] or {}).get("accuracy"),
    }
