"""Time hybridsim beside its peers, and print a line of JSON for each comparison. Run nothing else meanwhile.

    python -m scripts.benchmark [NAME ...] [--plots docs]

cora, mllib, recall and gains read the real graphs in HYBRIDSIM_DATA.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from scripts.bench import peers, plots, warm
from scripts.bench.generate import DIMENSIONS, generate, write
from scripts.bench.watch import hybridsim, watched

SIZE = 100_000
SCALES = {"exact": (25_000, 100_000, 200_000), "lsh": (25_000, 100_000, 200_000, 1_000_000)}
# Vertices and their length. Each job takes a minute or more.
COSTLY = {"edit": (12_000, 300), "dtw": (2000, 128), "alignment": (2000, 400)}

Figures = Iterator[dict[str, Any]]


def data() -> Path:
    return Path(os.environ["HYBRIDSIM_DATA"])


def sparse(measure: str, peer: Callable[[int], float], folder: Path) -> Figures:
    graph = write(folder, *generate(SIZE))
    yield hybridsim(graph, "--content", "words", "--measure", measure) | {"peer_seconds": peer(SIZE)}


def dense(folder: Path) -> Figures:
    graph = write(folder, *generate(SIZE, dense=True))
    yield hybridsim(graph, "--content", "vector") | {"peer_seconds": peers.bare_product(SIZE, DIMENSIONS)}


def cora(folder: Path) -> Figures:
    bare = watched(Path(__file__).parent / "bench/bare.py", data() / "cora/vertices.parquet", folder / "bare")
    yield hybridsim(data() / "cora", "--content", "words") | {"peer_seconds": bare["seconds"]}


def costly(measure: str, folder: Path) -> Figures:
    random, shape = np.random.default_rng(0), COSTLY[measure]
    if measure == "dtw":
        contents: Any = list(random.standard_normal(shape).cumsum(axis=1))
    else:
        contents = ["".join(row) for row in random.choice(list("ARNDCQEGHILKMFPSTWYV"), shape)]
    vertices, edges = generate(shape[0])
    graph = write(folder, pa.table({"id": vertices["id"], "x": contents}), edges)
    own = hybridsim(graph, "--content", "x", "--measure", measure)
    yield own | {"peer_seconds": peers.library_matrix(measure, contents)}


def scaling(folder: Path) -> Figures:
    for method, sizes in SCALES.items():
        for size in sizes:
            graph = write(folder, *generate(size))
            found = hybridsim(graph, "--content", "words", "--method", method, "--target-recall", 0.9)
            yield {"method": method, "vertices": size} | found


def awkward(folder: Path) -> Figures:
    vertices, edges = generate(20_000)
    words, others = vertices["words"], np.arange(1, len(vertices))
    graphs = {
        "usual": (vertices, edges),
        "equal": (pa.table({"id": vertices["id"], "words": [words[0].as_py()] * len(words)}), edges),
        "star": (vertices, pa.table({"src": np.zeros_like(others), "dst": others})),
    }
    for name, graph in graphs.items():
        for method in SCALES:
            found = hybridsim(write(folder, *graph), "--content", "words", "--method", method)
            yield {"graph": name, "method": method} | found


def blocks(folder: Path) -> Figures:
    graph = write(folder, *generate(SIZE))
    for method in SCALES:
        yield {"method": method} | hybridsim(graph, "--content", "words", "--method", method, "--task-memory", 80)


BENCHMARKS: dict[str, Callable[[Path], Figures]] = {
    "jaccard": partial(sparse, "jaccard", peers.scipy_jaccard),
    "cosine": partial(sparse, "cosine", peers.topn_cosine),
    "dense": dense,
    "cora": cora,
    **{measure: partial(costly, measure) for measure in COSTLY},
    "mllib": lambda _: warm.against_mllib(data()),
    "recall": lambda _: warm.recalls(data()),
    "gains": lambda _: warm.gains(data()),
    "scaling": scaling,
    "awkward": awkward,
    "blocks": blocks,
}
PLOTS = {"scaling": plots.scaling, "gains": plots.gains}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)} (else all)")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="where to draw scaling.svg and gains.svg")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {unknown.pop()}")
    for name in arguments.names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder:
            rows = []
            for row in BENCHMARKS[name](Path(folder)):
                rows.append(row)
                rounded = {key: round(value, 3) if isinstance(value, float) else value for key, value in row.items()}
                print(json.dumps({"benchmark": name} | rounded), flush=True)
        if arguments.plots and name in PLOTS:
            PLOTS[name](rows, arguments.plots / f"{name}.svg")


if __name__ == "__main__":
    main()
