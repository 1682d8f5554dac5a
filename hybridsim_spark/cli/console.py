"""What the user sees: short, coloured messages on a terminal, and plain log lines elsewhere."""

import logging
import os
import sys
import warnings
from contextlib import ExitStack

from hybridsim_spark.io.secrets import Secrets

ERASE_LINE, PLAIN = "\x1b[K", "\x1b[0m"
COLOURS = {logging.WARNING: "\x1b[33m", logging.ERROR: "\x1b[31m"}


class Console(logging.Handler):
    """Everything that the command prints goes through here, and is scrubbed of credentials."""

    def __init__(self) -> None:
        super().__init__()
        self.secrets = Secrets()
        self._terminal = sys.stderr.isatty()
        self._undo = ExitStack()
        layout = "%(message)s" if self._terminal else "%(asctime)s %(levelname)s %(message)s"
        self.setFormatter(logging.Formatter(layout, "%Y-%m-%d %H:%M:%S"))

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
        if not self._terminal:
            print(text, file=sys.stderr, flush=True)
        elif not hasattr(record, "step"):  # which the line of progress shows
            colour = "" if os.environ.get("NO_COLOR") else COLOURS.get(record.levelno, "")
            print(f"{ERASE_LINE}{colour}{text}{PLAIN}", file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        """Print a result. Users' text cannot steer the terminal."""
        printable = "".join(mark if mark.isprintable() or mark == "\n" else " " for mark in self.secrets.hide(text))
        encoding = sys.stdout.encoding or "utf-8"
        print(printable.encode(encoding, "replace").decode(encoding), flush=True)
