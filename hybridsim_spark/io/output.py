"""Publishing a result, so that a crash at any moment leaves a whole one.

A result is built in the run's own folder. Only then is a journal written, and the swap begun:
report.json goes first, then the old files, the new ones move in, and the new report.json comes
last. Every step can be repeated, so the next run finishes a swap that a dead one began.
"""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.lease import Lease, tidy
from hybridsim_spark.io.published import JOURNAL, STAGING
from hybridsim_spark.runtime.locations import Location

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
REPORT = "report.json"
SPARK_FILE = re.compile(r"\.?(part-\d+-.*|_SUCCESS|_committed_\d+|_started_\d+)(\.crc)?")
INDEX_FILE = re.compile(r"[0-9a-f]{32}\.arrow|manifest\.json")


class Output:
    """One command's result in a folder. Other commands' results there, and the user's own files, are left alone."""

    def __init__(
        self, folder: Location, command: str, names: Sequence[str], *, overwrite: bool, fingerprint: str
    ) -> None:
        """`names` are all that the command may write. Runs with one `fingerprint` are tries of the same command."""
        self.folder, self.command, self.names = folder, command, names
        self._overwrite, self._fingerprint = overwrite, fingerprint
        self._lease = Lease(folder)
        self._swapping = False
        self.staging = self._lease.folder / STAGING

    def __enter__(self) -> "Output":
        if self.folder.exists() and not self.folder.is_folder():
            raise InputError(f"The output {self.folder} is a file. Name a folder.")
        try:
            self._recover(self._lease.acquire())
            self._replaced()
        except BaseException:
            self._lease.release(clean=True)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._lease.release(clean=not (error and (self._swapping or (self._lease.folder / "retry").exists())))

    @property
    def is_held(self) -> bool:
        return self._lease.is_held

    def publish(self, report: Mapping[str, Any]) -> None:
        """Swap in what has been staged."""
        written = [child.name for child in self.staging.children()]
        old, earlier = self._replaced(), self._earlier_report()
        outputs = earlier.get("outputs", {}) | {self.command: written}
        # The top level describes the similarity tables if there are any. Other commands have a section each.
        top = earlier | dict(report) if self.command == "run" or "run" not in outputs else earlier
        section = {} if self.command == "run" else {self.command: report}
        merged = {"format_version": FORMAT_VERSION} | top | section | {"outputs": outputs}
        (self.staging / REPORT).write(json.dumps(merged, indent=2, allow_nan=False) + "\n")

        self._lease.require_held()
        self._swapping = True
        draft = self._lease.folder / "journal.draft"
        draft.write(json.dumps({"old": old, "fingerprint": self._fingerprint}))
        draft.move_to(self._lease.folder / JOURNAL)
        _swap(self._lease.folder, self.folder)

    def _recover(self, dead: list[Location]) -> None:
        for run in dead:
            tries = [(run / "retry").read().decode()] if (run / "retry").exists() else []
            if (run / JOURNAL).exists():
                log.info("Finishing the publishing of a run that died.")
                _swap(run, self.folder)
                tries.append(json.loads((run / JOURNAL).read())["fingerprint"])
            if self._fingerprint in tries:
                # The result is from a try of this very command, which its scheduler saw fail.
                (self._lease.folder / "retry").write(self._fingerprint)
                self._overwrite = True
            (run / JOURNAL).delete()
            tidy(run)

    def _earlier_report(self) -> dict[str, Any]:
        if not (self.folder / REPORT).exists():
            return {}
        try:
            report = json.loads((self.folder / REPORT).read())
            version, _ = report["format_version"], report["outputs"].items()
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{self.folder / REPORT} was not written by hybridsim. Move it, or use another output."
            ) from None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.folder / REPORT} has the format version {version}. Use a newer hybridsim, or another output."
            )
        return report

    def _replaced(self) -> list[str]:
        """Return the names of this command's earlier result, having made sure that they may go."""
        old = self._earlier_report().get("outputs", {}).get(self.command)
        if old is not None and not self._overwrite:
            raise InputError(
                f"{self.folder} already holds a result. Add --overwrite to replace it, or use another output."
            )
        present = self.folder.children()
        ours = [child for child in present if child.name in (old or [])]
        foreign = [child for child in present if child.name in self.names and child not in ours]
        foreign += [file for child in ours for file in _foreign_in(child)]
        if foreign:
            raise InputError(
                f"{foreign[0]} is in the way, and is no part of a hybridsim result. Move it, or use another output."
            )
        return [child.name for child in ours]


def _foreign_in(written: Location) -> list[Location]:
    """Users' own files in a folder that a run wrote. `changes` has a folder for each table."""
    if written.name == "changes":
        return [file for table in written.children() for file in (_foreign_in(table) if table.is_folder() else [table])]
    ours = INDEX_FILE if written.name == "index" else SPARK_FILE
    return [file for file in written.children() if not (ours.fullmatch(file.name) or file.name.startswith(".nfs"))]


def _swap(run: Location, folder: Location) -> None:
    staged = run / STAGING
    if not (staged / REPORT).exists():
        return
    new = sorted(staged.children(), key=lambda entry: entry.name == REPORT)
    if not (run / "cleared").exists():
        for name in (REPORT, *json.loads((run / JOURNAL).read())["old"]):
            # On a local disk a mere rename, so that the folder is incomplete for only an instant.
            if folder.local and (folder / name).exists():
                _move(folder / name, run / f"old-{name}")
            else:
                (folder / name).delete()
        (run / "cleared").write("")
    for entry in new:
        _move(entry, folder / entry.name)


def _move(source: Location, target: Location) -> None:
    """On an object store, a move is a copy and a delete for each file, and may have been cut short."""
    if source.is_folder() and target.exists():
        for file in source.children():
            _move(file, target / file.name)
        source.delete()
    else:
        target.delete()
        source.move_to(target)
