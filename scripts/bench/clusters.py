"""The same jobs on a mount, on S3 and on HDFS; a run that is killed and resumed; and the serial part of a run."""

import json
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from scripts.bench.compare import LSH, Figures, generated
from scripts.bench.generate import write
from scripts.bench.refresh import next_day
from scripts.bench.watch import watched
from scripts.servers.events import logged_in, shuffled_bytes
from scripts.servers.hadoop import USER, hadoop
from scripts.servers.processes import ROOT, SPARK, started
from scripts.servers.s3 import BUCKET, OFFLINE, s3
from scripts.servers.standalone import VARIABLES, standalone

TFIDF = ("--content=words", "--measure=tfidf")
JOBS, OUTPUTS = ("exact", "lsh", "recommend", "refresh"), ("mount", "S3", "HDFS")
KILLED_AT = 0.8
# The command, with a line of log for each stage.
TIMED = (
    "import logging; from hybridsim_spark.cli.process import run;"
    "logging.getLogger('hybridsim_spark.runtime.embedded').setLevel('DEBUG'); run()"
)
STAGE = re.compile(r"DEBUG (.*): (\d+) tasks, ([\d.]+) s in all, the longest ([\d.]+) s")


def _inputs(graph: Path) -> list[str]:
    return [f"--{name}={graph}/{name}.parquet" for name in ("vertices", "edges")]


def stores(folder: Path, cores: int = 4, names: Sequence[str] = JOBS, outputs: Sequence[str] = OUTPUTS) -> Figures:
    """Two executors of so many cores, each on a worker of its own. Only the output's place differs."""
    small, large = generated(folder, 100_000), generated(folder, 300_000)
    vertices, edges = (pq.read_table(f"{large}/{name}.parquet") for name in ("vertices", "edges"))
    changed = write(folder / "next-day", *next_day(vertices, edges, 0.002))
    jobs: dict[str, list[str]] = {
        "exact": ["similarity", *_inputs(small)],
        "lsh": ["similarity", *_inputs(large), *LSH, "--index"],
        "recommend": ["recommend", *_inputs(generated(folder, 30_000))],
        "refresh": ["similarity", *_inputs(changed), *LSH, "--previous={}/lsh"],
    }
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for own in ("spark", "s3", "hadoop"):
            (scratch / own).mkdir()
        with (
            standalone(scratch / "spark", 2, cores) as cluster,
            s3(scratch / "s3") as store,
            hadoop(scratch / "hadoop") as hdfs,
        ):
            places = {"mount": str(scratch), "S3": f"s3a://{BUCKET}", "HDFS": f"{hdfs.url}/user/{USER}"}
            submit = [SPARK / "bin/spark-submit", f"--master={cluster.url}", *_site_settings(cores), *store.flags]
            submit += ["--conf=spark.hadoop.dfs.replication=1", *logged_in(scratch / "events")]
            variables = VARIABLES | OFFLINE | {"PYSPARK_PYTHON": sys.executable, "HADOOP_USER_NAME": USER}
            for job in names:
                script, *flags = jobs[job]
                for place, root in ((output, places[output]) for output in outputs):
                    own_flags, sent = [flag.replace("{}", root) for flag in flags], store.sent().total()
                    command = [*submit, ROOT / f"jobs/{script}.py", *own_flags, *TFIDF, f"--output={root}/{job}"]
                    seconds = _seconds(command, scratch / "log", **variables)
                    figures = {"seconds": seconds, "shuffle_gb": shuffled_bytes(scratch / "events") / 1e9}
                    figures |= {"read_from_s3_gb": (store.sent().total() - sent) / 1e9}
                    yield {"job": job, "cores": 2 * cores, "output": place} | figures


def _site_settings(cores: int) -> list[str]:
    lines = (
        line.split() for line in (ROOT / "conf/spark-cluster.conf").read_text().splitlines() if line.startswith("spark")
    )
    small = {"spark.executor.cores": cores, "spark.executor.memory": "2g", "spark.ui.enabled": "false"}
    return [f"--conf={name}={value}" for name, value in (dict(lines) | small).items()]


def _seconds(command: Sequence[object], log: Path, **variables: str) -> float:
    start = time.perf_counter()
    with started(command, log, **variables) as program:
        if program.wait():
            raise SystemExit(log.read_text()[-5000:])
    return time.perf_counter() - start


def resumed(folder: Path) -> Figures:
    """A whole run, and then one that is killed at four fifths of that time and started again."""
    jobs = {"exact": _inputs(generated(folder, 200_000)), "lsh": [*_inputs(generated(folder, 10**6)), *LSH]}
    for engine in ("embedded", "spark"):
        for method, flags in jobs.items():
            with tempfile.TemporaryDirectory() as name:
                whole, again, log = (Path(name, own) for own in ("whole", "again", "log"))
                command = [sys.executable, "-m", "hybridsim_spark", "run", *flags, *TFIDF, f"--engine={engine}"]
                seconds = _seconds([*command, f"--output={whole}"], log)
                with started([*command, f"--output={again}"], log, SPARK_LOCAL_DIRS=name):
                    time.sleep(KILLED_AT * seconds)
                rerun = _seconds([*command, f"--output={again}"], log)
                first, second = (
                    pq.read_table(own / "combined").sort_by([("src", "ascending"), ("rank", "ascending")])
                    for own in (whole, again)
                )
                yield {
                    "engine": engine,
                    "method": method,
                    "whole": seconds,
                    "rerun": rerun,
                    "same_rows": first == second,
                }


def serial(size: int, folder: Path) -> Figures:
    """A search's time and memory, and its stages by their tasks' times. The driver has what no task takes."""
    graph = generated(folder, size)
    with tempfile.TemporaryDirectory() as name:
        output, log = Path(name, "out"), Path(name, "log")
        logged = ["sh", "-c", 'exec "$@" 2>"$0"', log, sys.executable]
        found = watched(
            "-c", TIMED, "run", *_inputs(graph), *TFIDF, *LSH, "--index", "--output", output, launcher=logged
        )
        stages = STAGE.findall(log.read_text())
        report = json.loads((output / "report.json").read_text())
    core_seconds = sum(float(seconds) for _, _, seconds, _ in stages)
    alone: dict[str, Any] = defaultdict(float)
    for title, tasks, seconds, _ in stages:
        if tasks == "1":
            alone[title] += float(seconds) / core_seconds
    yield found | {
        "vertices": size,
        "recall": report["tables"]["combined"]["recall"],
        "core_seconds": core_seconds,
        "shares_of_single_tasks": dict(sorted(alone.items(), key=lambda item: -item[1])[:5]),
        "longest_task": max((float(longest), title) for title, _, _, longest in stages),
        "stages": report["seconds"],
    }
