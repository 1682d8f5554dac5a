"""One run at a time in an output folder, on file systems that have no locks.

Each run has a folder of its own, and shows there that it is alive by a file that keeps changing. Two signs
spare another run the wait for that: a lock on the file shows life, and a process that has gone from the same
machine shows death. A missing lock shows nothing, as a mount's locks may hold on one machine only. A run first
makes its folder and then looks for others, so of two that start together at least one sees the other.
"""

import fcntl
import logging
import os
import socket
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

    @property
    def is_held(self) -> bool:
        """A run that stalled for long may have been taken for dead."""
        return (self.folder / "claim").exists()

    def require_held(self) -> None:
        if not self.is_held:
            raise RunError(f"Another run has taken over {self.output}, so this one publishes nothing.")

    def release(self, *, clean: bool) -> None:
        """Without `clean`, the folder stays for the next run to recover from."""
        self._held.close()
        if clean:
            tidy(self.folder)

    def _show_life(self, pulse: Location) -> None:
        owner = f"{os.getpid()} {_machine()}"
        pulse.write(owner)
        if pulse.local:
            with suppress(OSError):  # some mounts have no locks
                fcntl.flock(self._held.enter_context(pulse.local.open("r+")), fcntl.LOCK_EX)
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(BEAT_SECONDS):
                with suppress(Exception):  # the next beat may get through
                    pulse.write(f"{owner}\n{time.time_ns()}")

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        self._held.callback(thread.join)
        self._held.callback(stop.set)


def _alive(folder: Location, after: float = 0.0) -> bool:
    time.sleep(after)
    pulse = folder / "pulse"
    if pulse.local and _locked(pulse.local):
        return True
    first, deadline = _reading(pulse), time.monotonic() + DEAD_SECONDS
    if first is None or _has_exited(first.decode(errors="replace").partition("\n")[0], locks=bool(pulse.local)):
        return False
    log.info("Another run has been writing here. Waiting up to %d s for a sign that it still is.", DEAD_SECONDS)
    while time.monotonic() < deadline:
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
    except OSError:
        pass
    return False


def _has_exited(owner: str, *, locks: bool) -> bool:
    process, _, machine = owner.partition(" ")
    if machine != _machine() or not process.isdecimal():
        return False
    try:
        os.kill(int(process), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return locks and int(process) == os.getpid()  # whose own lock would have shown


def _machine() -> str:
    """All that shares one numbering of processes. Hosts may share a name, and containers a kernel."""
    with suppress(OSError):
        boot, processes = Path("/proc/sys/kernel/random/boot_id").read_text(), Path("/proc/self/ns/pid").readlink()
        return f"{socket.gethostname()} {boot.strip()} {processes}"
    return f"{socket.gethostname()} {uuid.getnode()}"


def tidy(folder: Location) -> None:
    """Delete a run's own files. NFS keeps a file that some reader has open, which a later run then deletes."""
    try:
        folder.delete()
    except Exception as error:  # Java's are no OSErrors
        log.warning("%s could not all be deleted (%.200s). The next run tries again.", folder, error)


def _reading(pulse: Location) -> bytes | None:
    if not pulse.exists():
        return None
    try:
        return pulse.read()
    except Exception:
        return str(time.time_ns()).encode()  # it changed or went as it was read, which is a sign of life
