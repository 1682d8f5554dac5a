"""What an index costs and saves: a night's refresh beside a full run, and the time of a query."""

import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark import Index
from scripts.bench.generate import generate, write
from scripts.bench.watch import hybridsim, watched

Figures = Iterator[dict[str, Any]]


def next_day(vertices: pa.Table, edges: pa.Table, share: float, seed: int = 1) -> tuple[pa.Table, pa.Table]:
    """Change that share of the vertices: half get another's content, a quarter go, and a quarter come with edges."""
    random, ids = np.random.default_rng(seed), vertices["id"].to_numpy()
    count = max(1, round(share * len(ids) / 4))
    gone, models, *edited = random.choice(len(ids), (4, count), replace=False)
    rows = np.append(np.arange(len(ids)), random.integers(len(ids), size=count))
    rows[np.concatenate(edited)] = random.integers(len(ids), size=2 * count)
    new = ids.max() + 1 + np.arange(count)
    today = vertices.take(rows).set_column(0, "id", pa.array(np.append(ids, new)))

    ends = np.array([edges["src"], edges["dst"]])
    renamed = np.arange(ids.max() + 1)
    renamed[ids[models]] = new  # a new vertex has the neighbours of a model
    ends = np.hstack([ends, renamed[ends[:, np.isin(ends, ids[models]).any(axis=0)]]])
    src, dst = ends[:, ~np.isin(ends, ids[gone]).any(axis=0)]
    return today.take(np.delete(np.arange(len(today)), gone)), pa.table({"src": src, "dst": dst})


def refreshes(folder: Path, size: int = 300_000, measure: str = "tfidf", method: str = "exact") -> Figures:
    """Whole commands: a plain run, an indexed one, and refreshes after no change and after one of 0.2%."""
    first = generate(size)
    days = write(folder / "first", *first), write(folder / "second", *next_day(*first, 0.002))
    runs: dict[str, tuple[Path, list[object]]] = {
        "plain": (days[0], []),
        "indexed": (days[0], ["--index"]),
        "nothing changed": (days[0], ["--previous", folder / "indexed"]),
        "0.2% changed": (days[1], ["--previous", folder / "indexed"]),
    }
    for name, (graph, flags) in runs.items():
        yield {"run": name} | _run(
            graph, folder / name, "--content=words", "--measure", measure, "--method", method, *flags
        )


def queries(folder: Path, size: int = 100_000, measure: str = "tfidf") -> Figures:
    """New items with five neighbours each: the median and the slowest of 50 warm queries, and one whole command."""
    vertices, edges = generate(size, dense=measure == "cosine")
    graph, column, output = write(folder / "graph", vertices, edges), vertices.column_names[-1], folder / "indexed"
    # A query reads no lists, so the run need make only one.
    (folder / "sources.csv").write_text("id\n0\n")
    flags = "--content", column, "--measure", measure, "--sources", folder / "sources.csv", "--index"
    _run(graph, output, *flags)

    random, index, seconds = np.random.default_rng(0), Index(output), []
    for row in random.integers(size, size=51):
        content, neighbors = vertices[column][row].as_py(), random.integers(size, size=5).tolist()
        start = time.perf_counter()
        index.query(content, neighbors)
        seconds.append(time.perf_counter() - start)
    item = "--content", json.dumps(content), "--neighbors", json.dumps(neighbors)
    command = watched("-m", "hybridsim_spark", "query", output, *item)["seconds"]
    warm = {"median_ms": 1000 * statistics.median(seconds[1:]), "slowest_ms": 1000 * max(seconds[1:])}
    yield {"vertices": size, "measure": measure, **warm, "command_seconds": command}


def _run(graph: Path, output: Path, *flags: object) -> dict[str, Any]:
    found = hybridsim(graph, *flags, output=output)
    report = json.loads((output / "report.json").read_text())
    return found | {"index_gb": report["index"] and report["index"]["bytes"] / 1e9, "refresh": report["refresh"]}
