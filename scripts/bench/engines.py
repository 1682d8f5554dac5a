"""The embedded engine on small jobs and on a user's own measure, and the same large jobs through spark-submit."""

import os
import statistics
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hybridsim_spark import hybrid_similarity
from scripts.bench.compare import LSH, Figures, data, generated
from scripts.bench.generate import generate, write
from scripts.bench.watch import SCRIPT, hybridsim

CONTENT = {"cora": "words", "debian": "text", "wordnet": "text"}
MEASURE = """
from difflib import SequenceMatcher

def ratio(a, b):
    return SequenceMatcher(None, *sorted([a, b])).ratio()
"""


def warm_call(folder: Path) -> Figures:
    """From pandas to pandas on 1,000 vertices: the median and the slowest of 20 calls, after a first."""
    tables = [table.to_pandas() for table in generate(1000)]
    for measure in ("jaccard", "tfidf"):
        seconds = []
        for _ in range(21):
            start = time.perf_counter()
            hybrid_similarity(*tables, content="words", measure=measure, engine="embedded").toPandas()
            seconds.append(time.perf_counter() - start)
        yield {"measure": measure, "seconds": statistics.median(seconds[1:]), "slowest": max(seconds[1:])}


def own_measure(folder: Path) -> Figures:
    """A function in pure Python on the first 700 texts of wordnet, on one core and on two."""
    vertices, edges = generate(700)
    texts = pq.read_table(data() / "wordnet/vertices.parquet")["text"][: len(vertices)]
    graph = write(folder / "own-measure", pa.table({"id": vertices["id"], "text": texts}), edges)
    (graph / "own.py").write_text(MEASURE)
    (graph / "job.toml").write_text('content = "text"\nmeasure = "own:ratio"\n')
    for count in (1, 2):
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))
        yield {"cores": count} | hybridsim(graph, graph / "job.toml", launcher=["taskset", "-c", cores, sys.executable])


def submitted(folder: Path) -> Figures:
    """With the settings of conf/spark-local.conf."""
    lines = (SCRIPT.parents[1] / "conf/spark-local.conf").read_text().splitlines()
    settings = [f"--conf={'='.join(line.split())}" for line in lines if line.startswith("spark")]
    launcher = [Path(sys.executable).with_name("spark-submit"), *settings]
    jobs = {name: (data() / name, f"--content={content}") for name, content in CONTENT.items()}
    for name, job in (
        jobs | {"million": (generated(folder, 10**6), "--content=words", "--measure=tfidf", *LSH)}
    ).items():
        yield {"graph": name} | hybridsim(*job, launcher=launcher)
