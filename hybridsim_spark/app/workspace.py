"""What surrounds every command: the runner, the inputs, the output folder and the report."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numba
import numpy as np

from hybridsim_spark import measures
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.app.engines import open_runner
from hybridsim_spark.app.inputs import Request, refuse_overlap
from hybridsim_spark.app.progress import shown_progress
from hybridsim_spark.app.resuming import WorkFolder, fingerprint, plain_settings
from hybridsim_spark.core.version import __version__
from hybridsim_spark.io.output import Output
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.secrets import Secrets, reportable
from hybridsim_spark.pipeline import Inputs, Job
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.locations import Location


@dataclass
class Workspace(Request):
    output: Output | None
    resume: Callable[[], None]
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        assert self.output
        return str(self.output.folder)

    def staged(self, name: str) -> Location:
        """Where a part of the result is written, until it is published."""
        assert self.output
        return self.output.staging / name

    def graph(self, *, labelled: bool = False) -> tuple[Inputs, CommandSettings]:
        found = super().graph(labelled=labelled)
        self.resume()
        return found

    def similarities(self, score: str) -> tuple[Dataset, Dataset | None]:
        found = super().similarities(score)
        self.resume()
        return found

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
        work = stack.enter_context(WorkFolder(runner, settings, output))
        with shown_progress(runner):
            yield (space := Workspace(settings, reader, output, partial(work.resume, command, reader)))
        if output:
            described = (
                plain_settings(settings) | {"spark": reportable(settings.spark)} | space.report.pop("settings", {})
            )
            versions = {"hybridsim": __version__, **runner.versions, "python": platform.python_version()}
            heading = {
                "engine": runner.engine,
                "stored_tables": "carried" if not runner.folder else "mapped" if runner.folder.local else "copied",
                "resumed_stages": runner.checkpoints.restored if runner.checkpoints else 0,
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
    overwrite = settings.overwrite or bool(in_place)
    return Output(folder, command, outputs, overwrite=overwrite, fingerprint=fingerprint(settings))
