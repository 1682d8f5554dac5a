"""What surrounds every command: the session, the inputs, the output folder and the report."""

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
from pyspark.sql import DataFrame

from hybridsim_spark import measures
from hybridsim_spark.cli.config import CommandSettings
from hybridsim_spark.cli.console import Console
from hybridsim_spark.cli.inputs import read_graph, refuse_overlap
from hybridsim_spark.cli.session import early_daemon, session
from hybridsim_spark.core.version import __version__
from hybridsim_spark.index.manifest import FOLDER
from hybridsim_spark.index.run import IndexedRun
from hybridsim_spark.io.output import Output
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.secrets import reportable
from hybridsim_spark.io.store import Location
from hybridsim_spark.pipeline import Job, prepare
from hybridsim_spark.runtime.spark.stages import Stages, is_local, literal
from hybridsim_spark.runtime.spark.tasks import Tasks
from hybridsim_spark.runtime.spark.workers import workers

# These change how a run goes and not what it makes, so a retry may differ in them.
MEANS = ("overwrite", "master", "spark", "verbose", "work_dir", "jars")


@dataclass
class Workspace:
    settings: CommandSettings
    stages: Stages
    console: Console
    started: float
    output: Output | None = None
    report: dict[str, Any] = field(default_factory=dict)
    summary: str = ""
    tasks: Tasks = field(init=False)

    @property
    def reader(self) -> Reader:
        return Reader(self.stages, self.settings.encoding)

    @property
    def folder(self) -> str:
        return str(self._output.folder)

    def job(self, *, labelled: bool = False, indexed: IndexedRun | None = None) -> Job:
        with self.stages.step("read"):
            inputs, settings = read_graph(self.reader, self.settings, labelled=labelled)
        if indexed:
            return self.describe(indexed.prepare(inputs, settings))
        return self.describe(prepare(inputs, settings, self.tasks, labelled=labelled))

    def describe(self, job: Job) -> Job:
        """Put the graph's health in the report, and the settings as the job resolved them."""
        resolved, notes = measures.described(job.fields, self.settings)
        top_k = None if self.settings.pairs else job.settings.k
        self.report |= {"settings": resolved | {"top_k": top_k}, "graph": job.health()}
        self.report["measure"] = {"distance": job.distance, **notes}
        return job

    def write(self, name: str, frame: DataFrame) -> DataFrame:
        """Stage a Parquet table, and return it as read back."""
        path = (self._output.staging / name).url
        frame.write.parquet(path)
        return self.stages.spark.read.schema(frame.schema).parquet(literal(path))

    def write_index(self, indexed: IndexedRun) -> None:
        with self.stages.step("index: write"):
            self.report |= {"index": indexed.save(self._output.staging / FOLDER), "refresh": indexed.notes}

    def write_text(self, name: str, text: str) -> None:
        (self._output.staging / name).write(text + "\n")

    def finish(self, summary: str) -> None:
        if self.output:
            settings = (
                asdict(self.settings) | {"spark": reportable(self.settings.spark)} | self.report.pop("settings", {})
            )
            versions = {
                "hybridsim": __version__,
                "spark": self.stages.spark.version,
                "python": platform.python_version(),
            }
            versions |= {"numpy": np.__version__, "numba": numba.__version__}
            seconds = self.stages.seconds | {"total": round(time.perf_counter() - self.started, 3)}
            self.output.publish(
                {
                    "settings": self.console.secrets.scrub_all(settings),
                    "versions": versions,
                    "seconds": seconds,
                    **self.report,
                }
            )
        self.summary = summary

    @property
    def _output(self) -> Output:
        assert self.output
        return self.output


@contextmanager
def workspace(
    command: str, settings: CommandSettings, outputs: Sequence[str], console: Console, packages: str | None
) -> Iterator[Workspace]:
    started = time.perf_counter()
    with ExitStack() as stack:
        spark = stack.enter_context(session(settings, packages))
        console.secrets.learn(
            {name: value for name, value in spark.sparkContext.getConf().getAll() if name.startswith("spark.hadoop.")}
        )
        stack.enter_context(workers(spark))
        stack.enter_context(early_daemon(spark))
        space = Workspace(settings, Stages(spark), console, started)
        if outputs and settings.output:
            folder = Location.of(spark, settings.output)
            refuse_overlap(space.reader, settings, folder)
            in_place = command == "run" and settings.previous and folder.is_same(Location.of(spark, settings.previous))
            space.output = stack.enter_context(
                Output(
                    folder,
                    command,
                    outputs,
                    overwrite=settings.overwrite or bool(in_place),
                    fingerprint=_fingerprint(settings),
                )
            )
        if scratch := _scratch(space):
            stack.callback(scratch.delete)
            space.stages = Stages(spark, scratch.url)
            spark.sparkContext.setCheckpointDir((scratch / "checkpoints").url)
            space.stages.has_checkpoint_folder = True
        space.tasks = stack.enter_context(Tasks(space.stages))
        with console.progress(spark.sparkContext.statusTracker()):
            yield space
        console.say(space.summary)


def _scratch(space: Workspace) -> Location | None:
    """Where intermediate results go. A local run needs no folder for them."""
    spark, output = space.stages.spark, space.output
    if not space.settings.work_dir:
        return output.scratch if output and not is_local(spark) else None
    shared = Location.of(spark, space.settings.work_dir)
    for name in output.dead_runs if output else ():
        (shared / name.lstrip("_")).delete()
    return shared / (output.run_name.lstrip("_") if output else f"hybridsim-{uuid.uuid4().hex}")


def _fingerprint(settings: CommandSettings) -> str:
    ends = {name: value for name, value in asdict(settings).items() if name not in MEANS}
    return hashlib.sha256(json.dumps(ends, sort_keys=True, default=str).encode()).hexdigest()
