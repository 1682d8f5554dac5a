"""What surrounds every command: the runner, the inputs, the output folder and the report."""

import hashlib
import json
import platform
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import numba
import numpy as np

from hybridsim_spark import measures
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.app.engines import open_runner
from hybridsim_spark.app.inputs import Request, refuse_overlap
from hybridsim_spark.app.progress import shown_progress
from hybridsim_spark.core.version import __version__
from hybridsim_spark.io.output import Output
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.secrets import Secrets, reportable
from hybridsim_spark.pipeline import Job
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.locations import Location
from hybridsim_spark.runtime.runner import Runner

# These change how a run goes and not what it makes, so a retry may differ in them.
MEANS = ("overwrite", "engine", "master", "spark", "verbose", "work_dir", "jars")


@dataclass
class Workspace(Request):
    output: Output | None
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        assert self.output
        return str(self.output.folder)

    def staged(self, name: str) -> Location:
        """Where a part of the result is written, until it is published."""
        assert self.output
        return self.output.staging / name

    def job(self, *, labelled: bool = False) -> Job:
        return self.describe(super().job(labelled=labelled))

    def describe(self, job: Job) -> Job:
        """Put the graph's health in the report, and the settings as the job resolved them."""
        resolved, notes = measures.described(job.fields, self.settings)
        top_k = None if self.settings.pairs else job.settings.k
        self.report |= {"settings": resolved | {"top_k": top_k}, "graph": job.health()}
        self.report["measure"] = {"distance": job.distance, **notes}
        return job

    def write(self, name: str, table: Dataset) -> None:
        with self.runner.step(f"{name}: write"):
            self.runner.write(table, self.staged(name))


@contextmanager
def workspace(command: str, settings: CommandSettings, outputs: Sequence[str], secrets: Secrets) -> Iterator[Workspace]:
    """`outputs` are all the names that the command may write. What it has staged is published at the end."""
    started = time.perf_counter()
    with open_runner(settings) as runner, ExitStack() as stack:
        secrets.learn(runner.credentials)
        reader = Reader(runner, settings.encoding)
        output = stack.enter_context(_output(command, settings, outputs, reader)) if outputs else None
        if scratch := _scratch(runner, settings, output):
            stack.callback(scratch.delete)
            runner.work_dir = scratch.url
        stack.callback(runner.close)  # no task may be left to write in a folder that is being deleted
        with shown_progress(runner):
            yield (space := Workspace(settings, reader, output))
        if output:
            described = _plain(settings) | {"spark": reportable(settings.spark)} | space.report.pop("settings", {})
            versions = {"hybridsim": __version__, **runner.versions, "python": platform.python_version()}
            heading = {
                "engine": runner.engine,
                "settings": secrets.scrub_all(described),
                "versions": versions | {"numpy": np.__version__, "numba": numba.__version__},
                "seconds": runner.seconds | {"total": round(time.perf_counter() - started, 3)},
            }
            output.publish(heading | space.report)


def _output(command: str, settings: CommandSettings, outputs: Sequence[str], reader: Reader) -> Output:
    assert settings.output
    folder = reader.runner.locate(settings.output)
    refuse_overlap(reader, settings, folder)
    in_place = command == "run" and settings.previous and folder.is_same(reader.runner.locate(settings.previous))
    ends = {name: value for name, value in _plain(settings).items() if name not in MEANS}
    fingerprint = hashlib.sha256(json.dumps(ends, sort_keys=True, default=str).encode()).hexdigest()
    return Output(folder, command, outputs, overwrite=settings.overwrite or bool(in_place), fingerprint=fingerprint)


def _scratch(runner: Runner, settings: CommandSettings, output: Output | None) -> Location | None:
    """Where intermediate results go, so that the next run clears those of a dead one. Local Spark has its own place."""
    if not settings.work_dir:
        return output.scratch if output and not (runner.engine == "spark" and runner.is_local) else None
    shared = runner.locate(settings.work_dir)
    for name in output.dead_runs if output else ():
        (shared / name.lstrip("_")).delete()
    return shared / (output.run_name.lstrip("_") if output else f"hybridsim-{uuid.uuid4().hex}")


def _plain(settings: CommandSettings) -> dict[str, Any]:
    return {name: value for name, value in asdict(settings).items() if name != "given"}
