"""What surrounds every function: its settings, its tables and the runner."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from hybridsim_spark import measures
from hybridsim_spark.app.checks import check
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.app.engines import open_runner
from hybridsim_spark.app.progress import shown_progress
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.memory import MemoryTable, as_table, networkx_tables
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.runtime.datasets import Dataset

TITLES = {
    "vertices": "The vertex table",
    "edges": "The edge table",
    "pairs": "The pairs table",
    "sources": "The sources table",
    "targets": "The targets table",
    "similarities": "The similarity table",
}


class Call(NamedTuple):
    """A function's arguments, checked as far as they can be without reading."""

    settings: CommandSettings
    tables: dict[str, Dataset | MemoryTable]  # those that are no paths, by the titles that the settings have

    @classmethod
    def on_graph(cls, command: str, graph: Any, edges: Any, keywords: Mapping[str, Any]) -> "Call":
        """In place of the vertices and the edges, there may be a GraphFrame or a networkx graph."""
        parts = {}
        # By their methods, as a table may have columns named `nodes` or `edges`.
        if hasattr(type(graph), "is_directed"):
            id, *ends = (keywords.get(name) or name for name in ("id", "src", "dst"))
            vertices, links = networkx_tables(graph, id, ends, [TITLES["vertices"], TITLES["edges"]])
            # An undirected graph lists each edge in one direction, which is arbitrary.
            parts = {"vertices": vertices, "edges": links} | ({} if graph.is_directed() else {"direction": "both"})
        elif not hasattr(type(graph), "columns") and hasattr(graph, "vertices"):
            parts = {"vertices": graph.vertices, "edges": graph.edges}
        if graph is None or (parts and edges is not None):
            raise InputError("Give a table of vertices and any edges, or one GraphFrame or networkx graph.")
        return cls.of(command, {"vertices": graph, "edges": edges, **keywords, **parts})

    @classmethod
    def of(cls, command: str, arguments: Mapping[str, Any]) -> "Call":
        values, tables = {name: _plain(value) for name, value in arguments.items()}, {}
        settings = CommandSettings.of({name: value for name, value in values.items() if name not in TITLES})

        def named(table: Any, title: str, keys: tuple[str, ...] = ()) -> str | None:
            if table is None or isinstance(table, str):
                return table
            tables[title] = as_table(table, title, keys)
            return title

        ends, id = (settings.src, settings.dst), (settings.id,)
        keys = {"edges": ends, "pairs": ends, "sources": id, "targets": id}
        paths: dict[str, Any] = {name: named(values.get(name), TITLES[name], keys.get(name, ())) for name in TITLES}
        options = {key: _plain(value) for key, value in settings.options.items()}
        options |= {key: named(options[key], f'The table "{key}"') for key in measures.table_options(settings)}
        check(command, settings := replace(settings, options=options, **paths))
        return cls(settings, tables)

    @contextmanager
    def opened(self) -> Iterator[Reader]:
        settings = self.settings
        with open_runner(settings, self.tables.values(), in_library=True) as runner, shown_progress(runner):
            runner.work_dir = settings.work_dir and f"{settings.work_dir}/hybridsim-{uuid.uuid4().hex}"
            yield Reader(runner, settings.encoding, self.tables)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
