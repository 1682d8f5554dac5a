"""One line of progress for a long call. It is rewritten with a carriage return, which notebooks honour too."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TextIO

from pyspark.sql import SparkSession

from hybridsim_spark.cli.console import POLL_SECONDS, repeated, task_counts
from hybridsim_spark.runtime.spark.stages import Stages, context_of

QUIET_SECONDS = 5.0
BAR_WIDTH = 20


class FollowedStages(Stages):
    """Stages that show which step is running."""

    def __init__(self, spark: SparkSession, folder: str | None) -> None:
        super().__init__(spark, folder)
        self._running: list[str] = []

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        self._running.append(name)
        try:
            with super().step(name):
                yield
        finally:
            self._running.remove(name)

    @contextmanager
    def progress(self) -> Iterator[None]:
        """Show nothing for a short call, or where nobody watches. The line is erased at the end."""
        stream, start, width = _watched_stream(), time.monotonic(), 0

        def show(line: str) -> None:
            nonlocal width
            width = max(width, len(line))
            print(f"\r{line:<{width}}", end="\r", file=stream, flush=True)

        def report() -> None:
            if (seconds := time.monotonic() - start) >= QUIET_SECONDS:
                show(self._line(int(seconds)))

        try:
            with repeated(report, POLL_SECONDS) if stream else nullcontext():
                yield
        finally:
            if width:
                with suppress(Exception):  # progress must never fail a call
                    show("")

    def _line(self, seconds: int) -> str:
        context = context_of(self.spark)
        done, total = task_counts(context.statusTracker()) if context else (0, 0)
        bar = f" [{'#' * (BAR_WIDTH * done // total):<{BAR_WIDTH}}] {done}/{total} tasks" if total else ""
        return f"hybridsim {seconds // 60}:{seconds % 60:02} {''.join(self._running[-1:])}{bar}"


def _watched_stream() -> TextIO | None:
    if "ipykernel" in sys.modules:
        return sys.stdout  # a notebook shows the other stream as an error
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None
