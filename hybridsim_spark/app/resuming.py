"""The folder for a command's intermediate results. It outlives a run that dies, for the next try to go on from."""

import hashlib
import json
import logging
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.app.failures import may_pass
from hybridsim_spark.index.manifest import FOLDER, MANIFEST
from hybridsim_spark.index.run import measure_files
from hybridsim_spark.io.lease import tidy
from hybridsim_spark.io.output import REPORT, Output
from hybridsim_spark.io.published import published
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.runtime.locations import concurrently
from hybridsim_spark.runtime.runner import TABLES, Runner

log = logging.getLogger(__name__)

WORK = "_hybridsim_work"  # in the output
# These change how a run goes and not what it makes, so a retry may differ in them.
MEANS = ("overwrite", "engine", "master", "spark", "verbose", "work_dir", "jars")


class WorkFolder(AbstractContextManager["WorkFolder"]):
    """An output has one run at a time, so its folder has the same name in every try."""

    def __init__(self, runner: Runner, settings: CommandSettings, output: Output | None) -> None:
        self._runner, self._settings, self._output = runner, settings, output
        self._folder = output and output.folder / WORK
        if settings.work_dir:
            if self._folder:
                tidy(self._folder)
            name = _digest(output.folder.url)[:32] if output else uuid.uuid4().hex
            self._folder = runner.locate(settings.work_dir) / f"hybridsim-{name}"
        found = self._folder.children() if self._folder else []
        self._left = [own for child in found for own in (child.children() if child.name == TABLES else [child])]
        self._resumable = False
        if self._folder:
            runner.work_dir, runner.keeps_files = self._folder.url, True

    def resume(self, command: str, reader: Reader) -> None:
        """Call it once all the inputs are open."""
        runner, settings = self._runner, self._settings
        if not self._output:
            return
        code = [*_sources(files("hybridsim_spark")), *(file.read_bytes() for file in _own_code(settings))]
        inputs = [*reader.identities(), *self._previous()]
        given = sorted(set(settings.given) - set(MEANS))
        identity = _digest([command, runner.engine, fingerprint(settings), given, inputs, code])
        if runner.resume(identity):
            log.info("An earlier try of this command died. What it had finished is not done again.")
        elif self._left:
            log.info(
                "What an earlier run left is damaged, or of other inputs, settings or code. This one starts afresh."
            )
            concurrently(tidy, self._left)
        self._left, self._resumable = [], runner.folder is not None

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._runner.close()  # no task may be left to write in a folder that is being deleted
        worth_keeping = error and (self._left or (self._resumable and may_pass(error)))
        if self._folder and not worth_keeping and (not self._output or self._output.is_held):
            tidy(self._folder)

    def _previous(self) -> list[str]:
        if not self._settings.previous:
            return []
        folder = self._runner.locate(self._settings.previous)
        described = folder / REPORT, published(folder, FOLDER) / MANIFEST
        return [file.stamp() for file in described if file.exists()]


def plain_settings(settings: CommandSettings) -> dict[str, Any]:
    return {name: value for name, value in asdict(settings).items() if name != "given"}


def fingerprint(settings: CommandSettings) -> str:
    """It is the same for all tries of a command."""
    return _digest({name: value for name, value in plain_settings(settings).items() if name not in MEANS})


def _digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda own: _of_bytes(own) if isinstance(own, bytes) else str(own))
    return _of_bytes(text.encode())


def _of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _sources(folder: Any) -> Iterator[bytes]:
    """Two builds may share a version's number. The package may lie in a zip."""
    for child in sorted(folder.iterdir(), key=lambda own: own.name):
        if child.name != "__pycache__":
            yield from _sources(child) if child.is_dir() else [child.read_bytes()]


def _own_code(settings: CommandSettings) -> Iterable[Path]:
    """A measure's files, and the modules beside them that it may have imported."""
    named = measure_files(settings)
    folders = {file.parent for file in named if file.suffix == ".py"}
    loaded = (getattr(module, "__file__", None) for module in list(sys.modules.values()) if folders)
    beside = (file for file in map(Path, filter(None, loaded)) if folders.intersection(file.parents[:2]))
    return [*named, *sorted(filter(Path.is_file, beside))]
