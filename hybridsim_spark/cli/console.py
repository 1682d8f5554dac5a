"""What the user sees: a progress bar on a terminal, and plain log lines elsewhere."""

import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from rich.console import Console as RichConsole
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from hybridsim_spark.io.secrets import Secrets

POLL_SECONDS = 0.5
LOG_SECONDS = 60  # how often a long step says how far it is, where there is no terminal

log = logging.getLogger(__name__)


def task_counts(tracker: Any) -> tuple[int, int]:
    """How many tasks of the running Spark stages are done, and how many there are."""
    stages = [info for stage in tracker.getActiveStageIds() if (info := tracker.getStageInfo(stage))]
    return sum(info.numCompletedTasks for info in stages), sum(info.numTasks for info in stages)


@contextmanager
def repeated(report: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `report` every so often during the block, in a thread. Progress must never fail a run."""
    stop = threading.Event()

    def follow() -> None:
        while not stop.wait(seconds):
            with suppress(Exception):
                report()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Console(logging.Handler):
    """Everything that the command prints goes through here, and is scrubbed of credentials."""

    def __init__(self) -> None:
        super().__init__()
        self.secrets = Secrets()
        self._terminal = RichConsole(stderr=True) if sys.stderr.isatty() else None
        self._step = "starting Spark"
        self._undo = ExitStack()
        self.setFormatter(
            logging.Formatter(
                "%(message)s" if self._terminal else "%(asctime)s %(levelname)s %(message)s",
                "%Y-%m-%d %H:%M:%S",
            )
        )

    def __enter__(self) -> "Console":
        logger = logging.getLogger("hybridsim_spark")
        self._undo.callback(logger.setLevel, logger.level)
        self._undo.callback(logger.removeHandler, self)
        self._undo.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", FutureWarning)
        logger.setLevel(logging.INFO)
        logger.addHandler(self)
        # Py4J logs to the root logger. Finding no handler there, that would add one, which scrubs nothing.
        silence = logging.NullHandler()
        logging.root.addHandler(silence)
        self._undo.callback(logging.root.removeHandler, silence)
        # These would print, as JSON and unscrubbed, errors that are also raised.
        for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            logging.getLogger(name).disabled = True
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def emit(self, record: logging.LogRecord) -> None:
        text = self.secrets.scrub(self.format(record))
        self._step = getattr(record, "step", self._step)
        if not self._terminal:
            print(text, file=sys.stderr, flush=True)
        elif not hasattr(record, "step"):
            style = {logging.WARNING: "yellow", logging.ERROR: "red"}.get(record.levelno)
            self._terminal.out(text, style=style, highlight=False)

    def say(self, text: str) -> None:
        """Print a result. Users' text cannot steer the terminal."""
        printable = "".join(mark if mark.isprintable() or mark == "\n" else " " for mark in self.secrets.hide(text))
        encoding = sys.stdout.encoding or "utf-8"
        print(printable.encode(encoding, "replace").decode(encoding), flush=True)

    @contextmanager
    def progress(self, tracker: Any) -> Iterator[None]:
        """Follow the running Spark stages through a status tracker."""
        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[tasks]}"),
            TimeElapsedColumn(),
        )
        bar = Progress(
            *columns,
            console=self._terminal,
            transient=True,
            disable=not self._terminal,
            redirect_stdout=False,
        )
        line = bar.add_task(self._step, total=None, tasks="")

        def report() -> None:
            done, total = task_counts(tracker)
            tasks = f"{done}/{total} tasks" * bool(total)
            bar.update(line, description=self._step, completed=done, total=total or None, tasks=tasks)
            if total and not self._terminal:
                log.info("%s: %d of %d tasks done.", self._step, done, total)

        with bar if self._terminal else ExitStack(), repeated(report, POLL_SECONDS if self._terminal else LOG_SECONDS):
            yield
