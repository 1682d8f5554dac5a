"""The progress of a long job: one line that is rewritten where someone watches, and else a line of log each minute."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from hybridsim_spark.runtime.runner import Runner

log = logging.getLogger(__name__)

QUIET_SECONDS, POLL_SECONDS, LOG_SECONDS = 2.0, 0.5, 60.0
BAR_WIDTH = 20


@contextmanager
def shown_progress(runner: Runner) -> Iterator[None]:
    """The line ends in a carriage return, which notebooks honour too, and is erased at the end."""
    stream, start, stop, width = _watched_stream(), time.monotonic(), threading.Event(), 0

    def show(line: str) -> None:
        nonlocal width
        width = max(width, len(line))
        print(f"\r{line:<{width}}", end="\r", file=stream, flush=True)

    def report() -> None:
        (done, total), step, seconds = runner.progress(), "".join(runner.steps[-1:]), int(time.monotonic() - start)
        if stream:
            bar = f" [{'#' * (BAR_WIDTH * done // total):<{BAR_WIDTH}}] {done}/{total} tasks" if total else ""
            show(f"hybridsim {seconds // 60}:{seconds % 60:02} {step}{bar}")
        elif total:
            log.info("%s: %d of %d tasks done.", step, done, total)

    def follow() -> None:
        stop.wait(QUIET_SECONDS)
        while not stop.wait(POLL_SECONDS if stream else LOG_SECONDS):
            with suppress(Exception):  # progress must never fail a job
                report()
        if width:
            with suppress(Exception):
                show("")

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _watched_stream() -> TextIO | None:
    if "ipykernel" in sys.modules:
        return sys.stdout  # a notebook shows the other stream as an error
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None
