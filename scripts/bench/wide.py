"""Every measure and every command, on a small and a large input, as a whole process and as a warm Python call.

A measure that a library has is set beside that library's top-10 by content alone.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import hybridsim_spark
from scripts.bench.compare import Figures, data
from scripts.bench.content_only import LIBRARIES, top_ten
from scripts.bench.generate import generate, write
from scripts.bench.watch import watched

CATEGORIES, NUMBERS = ["c0", "c1", "c2", "c3"], ["n0", "n1", "n2", "n3"]
SMALLER = 10  # times

# A measure, its content, and the vertices of its large input.
MEASURES: list[tuple[str, list[str], int]] = [
    *((measure, ["words"], 50_000) for measure in ("jaccard", "tfidf", "lsa")),
    *((measure, ["weights"], 30_000) for measure in ("cosine", "tanimoto", "euclidean", "manhattan")),
    *((measure, ["vector"], 30_000) for measure in ("cosine", "tanimoto", "euclidean")),
    *((measure, ["vector"], 10_000) for measure in ("manhattan", "chebyshev")),
    ("minkowski", ["vector"], 3000),
    ("euclidean", NUMBERS, 30_000),
    *((measure, CATEGORIES, 30_000) for measure in ("matching", "iof", "goodall")),
    *((measure, CATEGORIES + NUMBERS, 30_000) for measure in ("mixed", "learned")),
    *((measure, ["name"], 10_000) for measure in ("edit", "lcs")),
    ("dtw", ["series"], 1000),
    ("alignment", ["protein"], 1000),
    *((measure, [], 50_000) for measure in ("shared_neighbors", "precomputed")),
    *((measure, [], 10_000) for measure in ("pagerank", "shortest_path")),
]
COMMANDS: dict[str, dict[str, Any]] = {
    "run": {},
    "estimate": {},
    "explain": {},
    "recommend": {},
    "cluster": {},
    "classify": {"label": "label"},
    "evaluate": {"label": "label"},
}


class Case(NamedTuple):
    title: dict[str, Any]
    command: str
    graph: Path
    settings: dict[str, Any]


def measures(folder: Path) -> Iterator[Case]:
    for measure, content, large in MEASURES:
        for size in (large // SMALLER, large):
            graph = _graph(folder, size)
            options = {
                "minkowski": {"p": 3},
                "learned": {"examples": f"{graph}/pairs.parquet"},
                "precomputed": {"table": f"{graph}/pairs.parquet"},
            }.get(measure, {})
            title = {"measure": measure, "content": ",".join(content), "vertices": size}
            yield Case(title, "run", graph, {"measure": measure, "content": content, "options": options})


def commands(folder: Path) -> Iterator[Case]:
    for command, settings in COMMANDS.items():
        for name in ("citeseer", "github_devs"):
            ids = pq.read_table(data() / name / "vertices.parquet")["id"][:2].to_pylist()
            pair = {"pair": tuple(ids)} if command == "explain" else {}
            yield Case(
                {"command": command, "graph": name}, command, data() / name, {"content": ["words"]} | settings | pair
            )


def as_calls(cases: Callable[[Path], Iterator[Case]], folder: Path) -> Figures:
    """Each small input is run twice, and the first run, which may compile kernels, is not counted."""
    for place, (title, command, graph, settings) in enumerate(cases(folder)):
        function = getattr(hybridsim_spark, "hybrid_similarity" if command == "run" else command)
        call = partial(function, graph / "vertices.parquet", graph / "edges.parquet", **settings)
        found: dict[str, Any] = {"seconds": _seconds(call, warm_up=place % 2 == 0)}
        if (measure := settings.get("measure")) in LIBRARIES:
            peer = partial(top_ten, graph, measure, settings["content"])
            found |= {"library": LIBRARIES[measure][0], "its_seconds": _seconds(peer, warm_up=place % 2 == 0)}
        yield title | found


def _seconds(call: Callable[[], object], *, warm_up: bool) -> float:
    if warm_up:
        call()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def as_processes(cases: Callable[[Path], Iterator[Case]], folder: Path) -> Figures:
    for title, command, graph, settings in cases(folder):
        flags = [f"--{name}={graph}/{name}.parquet" for name in ("vertices", "edges")]
        flags += [f"--output={folder}/wide-{command}", "--overwrite"] * (command not in ("estimate", "explain"))
        flags += [f"--option={name}={value}" for name, value in settings.pop("options", {}).items()]
        flags += ["--pair", *settings.pop("pair")] if "pair" in settings else []
        content, settings["content"] = settings["content"], ",".join(settings["content"])
        flags += [f"--{name}={value}" for name, value in settings.items() if value]
        found = watched("-m", "hybridsim_spark", command, *flags)
        found = {name: found[name] for name in ("seconds", "all_private_gb")}
        if (measure := settings.get("measure")) in LIBRARIES:
            peer = watched("-m", "scripts.bench.content_only", graph, measure, *content)
            found |= {"library": LIBRARIES[measure][0], "its_seconds": peer["seconds"]}
        yield title | found


def _graph(folder: Path, size: int) -> Path:
    """A generated graph with a column of each kind, and a table of pairs."""
    if (graph := folder / f"wide-{size}").exists():
        return graph
    (vertices, edges), random = generate(size, seed=1), np.random.default_rng(1)
    vectors, words = generate(size, seed=1, dense=True)[0]["vector"], vertices["words"].combine_chunks()
    points, label = np.stack(vectors.to_numpy()).astype(float), vertices["label"].to_numpy()

    def texts(letters: str, low: int, high: int) -> list[str]:
        rows = random.choice(list(letters), (size, high))
        return ["".join(row[:length]) for row, length in zip(rows, random.integers(low, high, size), strict=True)]

    columns = {
        "id": vertices["id"],
        "words": words,
        "weights": pa.MapArray.from_arrays(words.offsets, words.values, random.random(len(words.values))),
        "vector": vectors,
        "series": list(points[:, :100].cumsum(axis=1)),
        "name": texts("abcdefghijklmnopqrstuvwxyz", 8, 30),
        "protein": texts("ARNDCQEGHILKMFPSTWYV", 100, 300),
        **{name: points[:, i] for i, name in enumerate(NUMBERS)},
        **{name: ((label + random.zipf(2, size)) % 5 ** (1 + i)).astype(str) for i, name in enumerate(CATEGORIES)},
    }
    ends = np.unique(np.sort([edges["src"], edges["dst"]], axis=0), axis=1)
    strangers = np.array([np.arange(size - 1), np.arange(1, size)])
    pairs = np.unique(np.hstack([ends, strangers]), axis=1)
    similar = pairs[1] - pairs[0] > 1
    table = pa.table({"src": pairs[0], "dst": pairs[1], "similar": similar, "score": random.random(len(similar))})
    pq.write_table(table, write(graph, pa.table(columns), edges) / "pairs.parquet")
    return graph
