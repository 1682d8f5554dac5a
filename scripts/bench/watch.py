"""Timing a whole process, and watching its memory and disk."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

POLL_SECONDS = 1.0


def watched(*arguments: object) -> dict[str, Any]:
    """Run Python with these arguments. Return its seconds and its peaks, in GB."""
    peaks = {"worker_gb": 0.0, "all_gb": 0.0}
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    start = time.perf_counter()
    program = subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, stdout=sys.stderr)
    while program.returncode is None:
        with suppress(psutil.Error):
            driver = psutil.Process(program.pid)
            # Resident sizes count the pages that forked workers share once for each, so the sum errs high.
            sizes = {member: member.memory_info().rss / 1e9 for member in driver.children(recursive=True)}
            workers = [size for member, size in sizes.items() if member.name().startswith("python")]
            peaks["worker_gb"] = max([peaks["worker_gb"], *workers])
            peaks["all_gb"] = max(peaks["all_gb"], sum(sizes.values()) + driver.memory_info().rss / 1e9)
        with suppress(subprocess.TimeoutExpired):
            program.wait(POLL_SECONDS)
    if program.returncode:
        raise SystemExit(f"{arguments} failed.")
    return {"seconds": time.perf_counter() - start, **peaks}


def hybridsim(graph: Path, *flags: object) -> dict[str, Any]:
    """Watch `hybridsim run` on a folder's graph. Add the bytes that it shuffled, and any recall."""
    with tempfile.TemporaryDirectory() as folder:
        events = {"enabled": "true", "dir": folder, "compress": "false", "rolling.enabled": "false"}
        found = watched(
            *("-m", "hybridsim_spark", "run", "--output", f"{folder}/out", *flags),
            *(f"--{name}={graph}/{name}.parquet" for name in ("vertices", "edges")),
            *(f"--conf=spark.eventLog.{name}={value}" for name, value in events.items()),
        )
        report = json.loads(Path(folder, "out/report.json").read_text())
        with next(Path(folder).glob("local-*")).open() as log:
            tasks = (json.loads(line) for line in log if line.startswith('{"Event":"SparkListenerTaskEnd"'))
            shuffled = sum(task["Task Metrics"]["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks)
    return found | {"shuffle_gb": shuffled / 1e9, "recall": next(iter(report["tables"].values()))["recall"]}
