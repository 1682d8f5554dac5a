"""Whole processes beside their peers. Each job is the combined top-10, and each function yields rows of figures."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from scripts.bench import libraries
from scripts.bench.generate import generate, write
from scripts.bench.watch import hybridsim, watched

# Vertices and their length.
COSTLY = {"edit": (12_000, 300), "dtw": (1200, 128), "alignment": (1500, 400)}
SAMPLED = 2000
PATIENCE = 4.5  # an approximate peer is stopped after so many times our time
LSH = ("--method", "lsh")

Figures = Iterator[dict[str, Any]]


def data() -> Path:
    return Path(os.environ["HYBRIDSIM_DATA"])


def generated(folder: Path, size: int, *, dense: bool = False) -> Path:
    """Made once in a folder, for all the benchmarks of a run."""
    graph = folder / f"generated-{size}{'-dense' * dense}"
    return graph if graph.exists() else write(graph, *generate(size, dense=dense))


def as_floats(folder: Path) -> Path:
    vertices, edges = (pq.read_table(data() / f"wordnet_minilm/{name}.parquet") for name in ("vertices", "edges"))
    vectors = pa.table({"id": vertices["id"], "vector": vertices["vector"].cast(pa.list_(pa.float32()))})
    return write(folder / "minilm", vectors, edges)


def bare(folder: Path) -> dict[str, Any]:
    found = watched(Path(__file__).with_name("bare.py"), data() / "cora/vertices.parquet", folder / "bare")
    return {"program": "bare Spark job", "seconds": found["seconds"]}


def peer(name: str, graph: Path, truth: Path, *setting: object, limit: float = float("inf")) -> dict[str, Any]:
    """Time a peer, and check its table against one of ours."""
    output = truth.with_name("peer.parquet")
    found = watched("-m", "scripts.bench.peers", name, graph, output, *setting, limit=limit)
    if "stopped" not in found:
        notes = json.loads(output.with_suffix(".json").read_text())
        seconds = found["seconds"] - notes.pop("untimed_seconds") + notes.pop("unrun_seconds", 0)
        found = {"seconds": seconds, "true_recall": recall(output, truth / "combined"), **notes}
    return {"program": name, **found}


def recall(table: Path, truth: Path) -> float:
    """Over the sources that both have, the share of the true rows that a table matches, to float32's precision."""
    sources = pq.read_table(truth, columns=["src"])["src"].combine_chunks().unique()
    found, true = (
        pd.read_parquet(path, columns=["src", "combined"], filters=[("src", "in", sources)]) for path in (table, truth)
    )
    lists = true[true.src.isin(found.src)].groupby("src").combined
    hits = (found.combined >= found.src.map(lists.min()) - 1e-5).groupby(found.src).sum()
    return float(np.minimum(hits, lists.size()).sum() / lists.size().sum())


def searched(folder: Path, graph: Path, *flags: object) -> dict[str, Any]:
    """Time lsh, and hold it to the exact lists of other sources than it audited, which are left in `truth`."""
    ids = pq.read_table(graph / "vertices.parquet", columns=["id"])
    pq.write_table(ids.take(np.arange(0, len(ids), len(ids) // SAMPLED)), folder / "sources.parquet")
    found = hybridsim(graph, *flags, *LSH, output=folder / "own")
    hybridsim(graph, *flags, "--sources", folder / "sources.parquet", output=folder / "truth")
    return found | {"true_recall": recall(folder / "own/combined", folder / "truth/combined")}


def exact(folder: Path, graph: Path, content: str, *peers: str) -> Figures:
    yield (own := hybridsim(graph, "--content", content, output=folder / "own"))
    limit = float("inf")
    for name in peers:  # only the fastest counts
        yield (found := peer(name, graph, folder / "own", limit=limit))
        limit = min(limit, 1.25 * max(found["seconds"], own["seconds"]))


def text(name: str, folder: Path) -> Figures:
    yield from exact(folder, data() / name, "text", "sparse_dot_topn", "similaripy")


def embeddings(folder: Path) -> Figures:
    yield from exact(folder, as_floats(folder), "vector", "numpy", "faiss_flat")


def cora(folder: Path) -> Figures:
    for _ in range(3):
        yield from (hybridsim(data() / "cora", "--content", "words"), bare(folder))


def blocks(folder: Path) -> Figures:
    for memory in (1024, 80):
        yield {"task_memory": memory} | hybridsim(
            generated(folder, 100_000), "--content=words", "--task-memory", memory
        )


def balance(folder: Path) -> Figures:
    yield hybridsim(generated(folder, 200_000), "--content=words", "--master=local[16]", events=True)


def costly(measure: str, folder: Path) -> Figures:
    random, shape = np.random.default_rng(0), COSTLY[measure]
    if measure == "dtw":
        contents: Any = list(random.standard_normal(shape).cumsum(axis=1))
    else:
        contents = ["".join(row) for row in random.choice(list("ARNDCQEGHILKMFPSTWYV"), shape)]
    vertices, edges = generate(shape[0])
    graph = write(folder / measure, pa.table({"id": vertices["id"], "x": contents}), edges)
    yield hybridsim(graph, "--content", "x", "--measure", measure)
    yield {"program": "the library alone", "seconds": libraries.matrix_seconds(measure, contents)}


def related(folder: Path) -> Figures:
    """Fields, pair rules and the profile table on debian."""
    runs = ["text", "tags", "tags --measure tfidf", "text=0.7,tags=0.3", "text --same label", "text --tables profile"]
    yield from ({"content": run} | hybridsim(data() / "debian", "--content", *run.split()) for run in runs)


def awkward(folder: Path) -> Figures:
    """Half of the contents are equal, one token is in all, and one vertex is linked to a tenth of the others."""
    for size, flags in {100_000: ("--task-memory=256",), 500_000: LSH}.items():
        vertices, edges = generate(size)
        words = np.stack(vertices["words"].to_numpy())[:, -8:]
        words[: size // 2], words[:, 0] = words[0], -1
        leaves = np.arange(1, size, 10)
        edges = pa.concat_tables([edges, pa.table({"src": np.zeros_like(leaves), "dst": leaves})])
        graph = write(folder / "awkward", pa.table({"id": vertices["id"], "words": list(words)}), edges)
        for measure in ("tfidf", "jaccard"):
            found = hybridsim(
                graph, "--content=words", "--option=lists=tokens", "--measure", measure, *flags, limit=240
            )
            yield {"vertices": size, "measure": measure} | found


def hub(folder: Path) -> Figures:
    """One vertex has 2,500 tokens and 20,000 leaves, each of whose means is that long."""
    words, leaves = np.stack(generate(20_001)[0]["words"].to_numpy())[:, -8:], np.arange(1, 20_001)
    vertices = pa.table({"id": np.arange(20_001), "words": [np.arange(0, 50_000, 20, dtype=np.int32), *words[leaves]]})
    graph = write(folder / "hub", vertices, pa.table({"src": 0 * leaves, "dst": leaves}))
    for table in ("combined", "profile"):
        flags = "--content=words", "--option=lists=tokens", "--measure=tfidf", "--task-memory=128", "--tables", table
        yield {"table": table} | hybridsim(graph, *flags)


def small_groups(folder: Path) -> Figures:
    """Under `same`, in groups of 20."""
    for size in (250_000, 1_000_000):
        vertices, edges = generate(size)
        graph = write(folder / "groups", vertices.append_column("group", pa.array(np.arange(size) // 20)), edges)
        for measure in ("tfidf", "jaccard"):
            found = hybridsim(graph, "--content=words", "--measure", measure, "--same=group")
            yield {"vertices": size, "measure": measure} | found


def top_k(folder: Path) -> Figures:
    for measure, content in (("jaccard", "words"), ("tfidf", "words"), ("cosine", "vector")):
        graph = generated(folder, 12_000, dense=content == "vector")
        for k in (1, 10, 100, 1000):
            found = hybridsim(graph, "--content", content, "--measure", measure, "--top-k", k)
            yield {"measure": measure, "top_k": k} | found


def embeddings_lsh(folder: Path) -> Figures:
    graph = as_floats(folder)
    yield (own := searched(folder, graph, "--content=vector"))
    for name in ("faiss_hnsw", "scann", "usearch"):
        yield peer(name, graph, folder / "truth", own["true_recall"])


def dense_million(folder: Path) -> Figures:
    graph = generated(folder, 1_000_000, dense=True)
    yield (own := searched(folder, graph, "--content=vector"))
    for name in ("faiss_hnsw", "faiss_ivf", "scann", "usearch", "pynndescent"):
        yield peer(name, graph, folder / "truth", own["true_recall"], limit=PATIENCE * own["seconds"])


def sparse_million(folder: Path) -> Figures:
    graph = generated(folder, 1_000_000)
    yield {"measure": "tfidf"} | searched(folder, graph, "--content=words", "--measure=tfidf")
    yield peer("sparse_dot_topn", graph, folder / "truth", SAMPLED)
    yield {"measure": "tfidf"} | hybridsim(graph, "--content=words", "--measure=tfidf", *LSH, events=True)
    yield {"measure": "jaccard"} | searched(folder, graph, "--content=words")


def real_lsh(folder: Path) -> Figures:
    for name in ("wordnet", "debian", "ncbi_taxonomy"):
        for measure in ("tfidf", "jaccard"):
            job, flags = {"graph": name, "measure": measure}, ("--content=text", "--measure", measure)
            yield job | (own := searched(folder, data() / name, *flags))
            yield job | {"method": "exact"} | hybridsim(data() / name, *flags, limit=1.25 * own["seconds"])
