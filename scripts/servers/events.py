"""Reading Spark's event log."""

import json
from pathlib import Path
from typing import Any


def logged_in(folder: Path) -> list[str]:
    """The flags that have Spark write one plain file there."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"enabled": "true", "dir": folder.as_uri(), "compress": "false", "rolling.enabled": "false"}
    return [f"--conf=spark.eventLog.{name}={value}" for name, value in settings.items()]


def logged_events(folder: Path, kind: str) -> list[dict[str, Any]]:
    """Those of one kind, such as TaskEnd, from the newest log."""
    with max(folder.glob("[!.]*"), key=lambda file: file.stat().st_mtime).open() as lines:
        return [json.loads(line) for line in lines if line.startswith(f'{{"Event":"SparkListener{kind}"')]


def shuffled_bytes(folder: Path) -> int:
    measured = (task["Task Metrics"] for task in logged_events(folder, "TaskEnd") if "Task Metrics" in task)
    return sum(metrics["Shuffle Write Metrics"]["Shuffle Bytes Written"] for metrics in measured)
