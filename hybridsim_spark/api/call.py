"""What surrounds every function: its settings, its tables and the runner."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from hybridsim_spark import measures
from hybridsim_spark.app.checks import check
from hybridsim_spark.app.config import INPUTS, CommandSettings
from hybridsim_spark.app.engines import open_runner
from hybridsim_spark.app.inputs import Request
from hybridsim_spark.app.progress import shown_progress
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Table, convert
from hybridsim_spark.io.memory import as_table, networkx_tables
from hybridsim_spark.io.reader import Reader


def on_graph(
    command: str, graph: Any, edges: Any, keywords: Mapping[str, Any], rank_by: Table | None = None
) -> AbstractContextManager[Request]:
    """In place of the vertices and the edges, there may be a GraphFrame or a networkx graph."""
    id, *ends = (keywords.get(name) or name for name in ("id", "src", "dst"))
    parts = _parts_of(graph, edges, id, ends)
    if (other := keywords.get("other_vertices")) is not None:
        parts |= _parts_of(other, keywords.get("other_edges"), keywords.get("other_id") or id, ends, "other_")
    tables = None if rank_by is None else [convert("rank_by", rank_by, Table)]
    return on_tables(command, {"vertices": graph, "edges": edges, "tables": tables, **keywords, **parts})


def _parts_of(graph: Any, edges: Any, id: str, ends: list[str], prefix: str = "") -> dict[str, Any]:
    """The settings that a graph stands for. A table stands for none."""
    names, parts = [f"{prefix}vertices", f"{prefix}edges"], {}
    # By their methods, as a table may have columns named `nodes` or `edges`.
    if hasattr(type(graph), "is_directed"):
        parts = dict(zip(names, networkx_tables(graph, id, ends, [INPUTS[name] for name in names]), strict=True))
    elif not hasattr(type(graph), "columns") and hasattr(graph, "vertices"):
        parts = dict(zip(names, (graph.vertices, graph.edges), strict=True))
    if graph is None or (parts and edges is not None):
        raise InputError("Give a table of vertices and any edges, or one GraphFrame or networkx graph.")
    # An undirected graph lists each edge in one direction, which is arbitrary.
    return {**parts, "direction": "both"} if hasattr(type(graph), "is_directed") and not graph.is_directed() else parts


@contextmanager
def on_tables(command: str, arguments: Mapping[str, Any]) -> Iterator[Request]:
    """Check the arguments as far as they can be without reading, and then open the runner."""
    values = {name: _plain(value) for name, value in arguments.items()}
    settings = CommandSettings.of({name: value for name, value in values.items() if name not in INPUTS})
    tables = {}  # those that are no paths, by the titles that stand for them in the settings

    def named(table: Any, title: str, keys: tuple[str, ...] = ()) -> str | None:
        if table is None or isinstance(table, str):
            return table
        tables[title] = as_table(table, title, keys)
        return title

    ends, id = (settings.src, settings.dst), (settings.id,)
    keys = {
        "edges": ends,
        "pairs": ends,
        "sources": id,
        "targets": id,
        "other_edges": ends,
        "known": ends,
        "truth": ends,
        "interactions": (settings.user, settings.item),
    }
    paths: dict[str, Any] = {name: named(values.get(name), INPUTS[name], keys.get(name, ())) for name in INPUTS}
    options = {key: _plain(value) for key, value in settings.options.items()}
    options |= {key: named(options[key], f'The table "{key}"') for key in measures.table_options(settings)}
    settings = replace(settings, options=options, **paths).for_command(command)
    check(command, settings)
    with open_runner(settings, tables.values(), in_library=True) as runner, shown_progress(runner):
        runner.work_dir = settings.work_dir and f"{settings.work_dir}/hybridsim-{uuid.uuid4().hex}"
        yield Request(settings, Reader(runner, settings.encoding, tables))


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
