"""The same vertices as Parquet and as one CSV file, from the command's start until they are ready for scoring."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from scripts.bench.watch import watched

WORDS = 15
VOCABULARY = 50_000


def csv_against_parquet(folder: Path, size: int = 1_000_000) -> Iterator[dict[str, Any]]:
    """Time runs that score a single pair, so that all their time goes on reading and preparing the graph."""
    random = np.random.default_rng(0)
    words = pa.array([f"w{number}" for number in range(VOCABULARY)]).take(random.zipf(1.2, size * WORDS) % VOCABULARY)
    texts = pc.binary_join(pa.ListArray.from_arrays(np.arange(size + 1) * WORDS, words), ", ")
    ids = pa.array(np.arange(size)).cast(pa.string())
    vertices, edges = (
        pa.table({"id": ids, "text": texts}),
        pa.table({"src": ids, "dst": ids.take(random.permutation(size))}),
    )
    pq.write_table(vertices, folder / "vertices.parquet", row_group_size=100_000)
    pyarrow.csv.write_csv(vertices, folder / "vertices.csv")
    pq.write_table(edges, folder / "edges.parquet")
    pq.write_table(edges[:1], folder / "pairs.parquet")
    for kind in ("parquet", "csv"):
        file, output = folder / f"vertices.{kind}", folder / kind
        found = watched(
            *("-m", "hybridsim_spark", "run", "--vertices", file, "--content", "text", "--output", output),
            *(f"--{name}={folder}/{name}.parquet" for name in ("edges", "pairs")),
        )
        opening = json.loads((output / "report.json").read_text())["seconds"]["read"]
        yield {"format": kind, "vertices": size, "file_mb": file.stat().st_size / 1e6, "read_seconds": opening} | found
