"""One run at a time in an output folder, on file systems that have no locks.

Each run has a folder of its own, and shows there that it is alive: by a lock on a local disk, which
the system drops when the run dies, and elsewhere by a file that keeps changing. A run first makes
its folder and then looks for others, so of two that start together at least one sees the other.
"""

import fcntl
import logging
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

from hybridsim_spark.core.errors import RunError
from hybridsim_spark.io.published import PREFIX
from hybridsim_spark.runtime.locations import Location

log = logging.getLogger(__name__)

BEAT_SECONDS = 3.0
DEAD_SECONDS = 30.0


class Lease:
    def __init__(self, output: Location) -> None:
        self.output = output
        self.name = f"{PREFIX}{time.time_ns():020d}-{uuid.uuid4().hex[:8]}"
        self.folder = output / self.name
        self._held = ExitStack()

    def acquire(self) -> list[Location]:
        """Claim the output, or raise if a live run has it. Return the folders of dead runs, which are now shut out."""
        self._show_life(self.folder / "pulse")
        (self.folder / "claim").write("")
        others = [
            child for child in self.output.children() if child.name.startswith(PREFIX) and child.name != self.name
        ]
        for other in others:
            # Of two that start together, the later gives way, and the earlier allows it a moment to.
            if _alive(other) and (other.name < self.name or _alive(other, after=BEAT_SECONDS)):
                raise RunError(f"Another run is writing to {self.output}. Wait for it to end, or use another output.")
        for other in others:
            (other / "claim").delete()
        return others

    def require_held(self) -> None:
        """A run that stalled for long may have been taken for dead."""
        if not (self.folder / "claim").exists():
            raise RunError(f"Another run has taken over {self.output}, so this one publishes nothing.")

    def release(self, *, clean: bool) -> None:
        """Without `clean`, the folder stays for the next run to recover from."""
        self._held.close()
        if clean:
            self.folder.delete()

    def _show_life(self, pulse: Location) -> None:
        pulse.write("0")
        if pulse.local:
            fcntl.flock(self._held.enter_context(pulse.local.open("r+")), fcntl.LOCK_EX)
            return
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(BEAT_SECONDS):
                with suppress(Exception):  # the next beat may get through
                    pulse.write(str(time.time_ns()))

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        self._held.callback(thread.join)
        self._held.callback(stop.set)


def _alive(folder: Location, after: float = 0.0) -> bool:
    time.sleep(after)
    pulse = folder / "pulse"
    if pulse.local:
        return _locked(pulse.local)
    first, deadline = _reading(pulse), time.monotonic() + DEAD_SECONDS
    if first is not None:
        log.info("Another run has been writing here. Waiting up to %d s for a sign that it still is.", DEAD_SECONDS)
    while first is not None and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 3)
        if _reading(pulse) not in (first, None):
            return True
    return False


def _locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _reading(pulse: Location) -> bytes | None:
    if not pulse.exists():
        return None
    try:
        return pulse.read()
    except Exception:
        return str(time.time_ns()).encode()  # it changed or went as it was read, which is a sign of life
