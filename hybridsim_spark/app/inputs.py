"""Opening the tables that the settings name."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from hybridsim_spark import measures
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.pipeline import Inputs, Job, prepare
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.locations import Location


def read_job(reader: Reader, settings: CommandSettings, *, labelled: bool = False) -> Job:
    return prepare(*read_graph(reader, settings, labelled=labelled), reader.runner, labelled=labelled)


def refuse_overlap(reader: Reader, settings: CommandSettings, output: Location) -> None:
    for name, path in _paths(settings):
        for location in reader.locate(path):
            # Clustering leaves the tables in its output folder alone, so it may read them.
            if location.overlaps(output / "clusters" if name == "similarities" else output):
                raise InputError(f"The output {output} overlaps the input {path}. Write to a folder of its own.")


def read_graph(reader: Reader, settings: CommandSettings, *, labelled: bool = False) -> tuple[Inputs, CommandSettings]:
    with reader.runner.step("read"):
        return _read_graph(reader, settings, labelled)


def _read_graph(reader: Reader, settings: CommandSettings, labelled: bool) -> tuple[Inputs, CommandSettings]:
    """Return the tables, and the settings with a dataset for each option that names a table."""
    if settings.vertices and settings.typed_content:
        with suppress(InputError):  # an item such as size=1 is a field only if no column has that name
            reader.read(settings.vertices, Wanted("vertices", (settings.id,), settings.typed_content), {})
            settings = settings.as_typed()
    vertices = read_vertices(reader, settings, list(settings.columns), labelled=labelled)
    ids = vertices.pick("The vertex table", id=settings.id)
    ends, length = (settings.src, settings.dst), measures.edge_length(settings)
    amounts = _once(*filter(None, [settings.edge_weight, length]))
    wanted = Wanted("edges", ends, amounts, rest=settings.edge_where is not None)
    edges = reader.read(settings.edges, wanted, dict.fromkeys(amounts, False), ids) if settings.edges else None
    pairs = reader.read(settings.pairs, Wanted("pairs", ends), {}, ids) if settings.pairs else None
    sources, targets = (
        reader.read(path, Wanted("ids", (settings.id,)), {}) if path else None
        for path in (settings.sources, settings.targets)
    )
    tables = {
        name: reader.read(settings.options[name], Wanted("pairs", ("src", "dst"), columns), {"score": False}, ids)
        for name, columns in measures.table_options(settings).items()
    }
    return Inputs(vertices, edges, pairs, sources, targets), replace(settings, options=settings.options | tables)


def read_similarities(reader: Reader, settings: CommandSettings, score: str) -> tuple[Dataset, Dataset | None]:
    """Return a computed table, and any vertices."""
    assert settings.similarities
    scores = reader.read(settings.similarities, Wanted("pairs", ("src", "dst"), (score,)), {score: False})
    if not settings.vertices:
        return scores, None
    return scores, read_vertices(reader, replace(settings, content=()), list(settings.show), labelled=True)


def read_vertices(reader: Reader, settings: CommandSettings, columns: list[str], *, labelled: bool) -> Dataset:
    assert settings.vertices
    id, *others = _once(settings.id, *columns, *([settings.label] if labelled and settings.label else []))
    content = [name for name in others if plain(name) in map(plain, settings.content)]
    return reader.read(
        settings.vertices,
        Wanted("vertices", (id,), tuple(others)),
        {name: measures.reads_as_text(settings, name) for name in content},
    )


def _once(*names: str) -> tuple[str, ...]:
    return tuple({plain(name): name for name in reversed(names)}[key] for key in dict.fromkeys(map(plain, names)))


def _paths(settings: CommandSettings) -> Iterator[tuple[str, str]]:
    for name in ("vertices", "edges", "pairs", "sources", "targets", "similarities"):
        if path := getattr(settings, name):
            yield name, path
    yield from ((name, settings.options[name]) for name in measures.table_options(settings))
