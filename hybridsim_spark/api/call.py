"""What surrounds every function: its settings, its tables and the session."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import DataFrame, SparkSession

from hybridsim_spark import measures
from hybridsim_spark.api.memory import MemoryTable, networkx_tables
from hybridsim_spark.api.progress import FollowedStages
from hybridsim_spark.api.reader import CallReader
from hybridsim_spark.api.results import reported
from hybridsim_spark.cli.config import CommandSettings
from hybridsim_spark.cli.inputs import read_graph
from hybridsim_spark.cli.session import early_daemon, session
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.pipeline import Inputs, Job, prepare
from hybridsim_spark.runtime.spark.tasks import Tasks
from hybridsim_spark.runtime.spark.workers import workers

TITLES = {
    "vertices": "The vertex table",
    "edges": "The edge table",
    "pairs": "The pairs table",
    "sources": "The sources table",
    "targets": "The targets table",
    "similarities": "The similarity table",
}


class Call(NamedTuple):
    """A function's arguments, checked as far as they can be without Spark."""

    settings: CommandSettings
    tables: dict[str, DataFrame | MemoryTable]  # those that are no paths, by the titles that the settings have

    @classmethod
    def on_graph(cls, arguments: Mapping[str, Any]) -> "Call":
        """In place of `vertices` and `edges`, there may be a GraphFrame or a networkx graph."""
        graph, parts = arguments["vertices"], {}
        # By their methods, as a table may have columns named `nodes` or `edges`.
        if hasattr(type(graph), "is_directed"):
            id, *ends = (arguments[name] or name for name in ("id", "src", "dst"))
            vertices, edges = networkx_tables(graph, id, ends, [TITLES["vertices"], TITLES["edges"]])
            # An undirected graph lists each edge in one direction, which is arbitrary.
            parts = {"vertices": vertices, "edges": edges} | ({} if graph.is_directed() else {"direction": "both"})
        elif not hasattr(type(graph), "columns") and hasattr(graph, "vertices"):
            parts = {"vertices": graph.vertices, "edges": graph.edges}
        if graph is None or bool(parts) == (arguments["edges"] is not None):
            raise InputError("Give a table of vertices and one of edges, or one GraphFrame or networkx graph.")
        call = cls.of({**arguments, **parts})
        measures.build(call.settings)
        return call

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Call":
        names, tables = [spec.name for spec in fields(Settings)], {}
        settings = Settings.of({name: _plain(arguments.get(name)) for name in names})

        def named(table: Any, title: str, keys: tuple[str, ...] = ()) -> str | None:
            if table is None or isinstance(table, str):
                return table
            ready = isinstance(table, MemoryTable) or hasattr(type(table), "sparkSession")
            tables[title] = table if ready else MemoryTable.of(table, title, keys)
            return title

        ends, id = (settings.src, settings.dst), (settings.id,)
        keys = {"edges": ends, "pairs": ends, "sources": id, "targets": id}
        paths = {name: named(_plain(arguments.get(name)), title, keys.get(name, ())) for name, title in TITLES.items()}
        options = {key: _plain(value) for key, value in settings.options.items()}
        options |= {key: named(options[key], f'The table "{key}"') for key in measures.table_options(settings)}
        values = {name: getattr(settings, name) for name in names} | {"options": options}
        return cls(CommandSettings.of(values | paths | {"encoding": arguments["encoding"]}), tables)

    @contextmanager
    def opened(self, packages: str | None = None) -> Iterator["OpenCall"]:
        """`packages` are the JARs that a new session needs."""
        settings = self.settings
        with ExitStack() as stack:
            running = self._running_session()
            spark = running or stack.enter_context(session(settings, packages, keep=True))
            stack.enter_context(workers(spark))
            if not running:
                stack.enter_context(early_daemon(spark))
            stages = FollowedStages(spark, settings.work_dir and f"{settings.work_dir}/hybridsim-{uuid.uuid4().hex}")
            stack.enter_context(stages.progress())
            reader = stack.enter_context(closing(CallReader(stages, settings.encoding, self.tables)))
            yield OpenCall(settings, reader, stack.enter_context(Tasks(stages)))

    def _running_session(self) -> SparkSession | None:
        for table in self.tables.values():
            if not isinstance(table, MemoryTable):
                return table.sparkSession
        with suppress(PySparkRuntimeError):
            return SparkSession.active()
        return SparkSession.builder.getOrCreate() if "SPARK_REMOTE" in os.environ else None


@dataclass(frozen=True)
class OpenCall:
    settings: CommandSettings
    reader: CallReader
    tasks: Tasks

    def graph(self, *, labelled: bool = False) -> tuple[Inputs, Settings]:
        with self.tasks.stages.step("read"):
            return read_graph(self.reader, self.settings, labelled=labelled)

    def job(self, *, labelled: bool = False) -> Job:
        return prepare(*self.graph(labelled=labelled), self.tasks, labelled=labelled)

    def kept(self, frame: DataFrame, report: dict[str, Any]) -> DataFrame:
        """Compute a table now, while the job's files are there. `report` may be added to later."""
        with self.tasks.stages.step("result"):
            return reported(self.tasks.stages.keep(frame), report)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
