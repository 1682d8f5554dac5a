"""Timing a whole process, and watching its memory and its shuffles."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from scripts.servers.events import logged_events, logged_in, shuffled_bytes

POLL_SECONDS = 0.5
SCRIPT = Path(__file__).parents[2] / "jobs/similarity.py"


def watched(
    *arguments: object, limit: float = float("inf"), launcher: Sequence[object] = (sys.executable,)
) -> dict[str, Any]:
    """Run Python with these arguments. Return its seconds and its peaks, in GB. After `limit` seconds it is stopped."""
    peaks = {"worker_gb": 0.0, "worker_private_gb": 0.0, "all_gb": 0.0, "all_private_gb": 0.0}
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    start = time.perf_counter()
    program = subprocess.Popen(list(map(str, [*launcher, *arguments])), env=environment, stdout=sys.stderr)
    while program.returncode is None:
        if time.perf_counter() - start > limit:
            family = psutil.Process(program.pid).children(recursive=True)
            for member in [program, *family]:
                with suppress(psutil.Error):
                    member.kill()
            program.wait()
            return {"seconds": limit, "stopped": True}
        with suppress(psutil.Error):
            peaks = {name: max(peaks[name], value) for name, value in _memory(psutil.Process(program.pid)).items()}
        with suppress(subprocess.TimeoutExpired):
            program.wait(POLL_SECONDS)
    if program.returncode:
        raise SystemExit(f"{arguments} failed.")
    return {"seconds": time.perf_counter() - start, **peaks}


def _memory(driver: psutil.Process) -> dict[str, float]:
    """Resident sizes count a mapped file once for each worker. Private ones leave out all files."""
    sizes = {member: member.memory_info() for member in [driver, *driver.children(recursive=True)]}
    workers = [size for member, size in sizes.items() if member != driver and member.name().startswith("python")]
    found = {}
    for name, total, among in (("worker", max, workers), ("all", sum, list(sizes.values()))):
        found[f"{name}_gb"] = total([0, *(size.rss for size in among)]) / 1e9
        found[f"{name}_private_gb"] = total([0, *(size.rss - getattr(size, "shared", 0) for size in among)]) / 1e9
    return found


def hybridsim(
    graph: Path, *flags: object, output: Path | None = None, events: bool = False, **how: Any
) -> dict[str, Any]:
    """Watch `hybridsim run` on a folder's graph. With `events`, it runs on Spark, and the event log is read too."""
    with tempfile.TemporaryDirectory() as folder:
        output = output or Path(folder, "out")
        shutil.rmtree(output, ignore_errors=True)
        found = watched(
            *(SCRIPT, "--output", output, *flags),
            *(f"--{name}={graph}/{name}.parquet" for name in ("vertices", "edges")),
            *(logged_in(Path(folder, "events")) if events else ()),
            **how,
        )
        if "stopped" in found:
            return found
        report = json.loads((output / "report.json").read_text())
        table = next(iter(report["tables"].values()))
        steps = [step["name"] for step in table["lsh"]["passes"]] if "lsh" in table else table["routes"]
        found |= {
            "engine": report.get("engine"),
            "recall": table["recall"],
            "steps": steps,
            "stages": report["seconds"],
        }
        return found | (_from_events(Path(folder, "events")) if events else {})


def _from_events(log: Path) -> dict[str, float]:
    """The `balance` is the heaviest stage's total task time over its longest task's."""
    stages, shuffled = defaultdict(list), shuffled_bytes(log)
    for task in logged_events(log, "TaskEnd"):
        stages[task["Stage ID"]].append(task["Task Metrics"]["Executor Run Time"])
    heaviest, longest = max(stages.values(), key=sum), max(map(max, stages.values()))
    return {"shuffle_gb": shuffled / 1e9, "balance": sum(heaviest) / max(heaviest), "longest_task": longest / 1000}
