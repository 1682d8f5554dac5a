"""Opening the tables that the settings name."""

from collections.abc import Iterator
from dataclasses import replace

from pyspark.sql import DataFrame

from hybridsim_spark import measures
from hybridsim_spark.cli.config import CommandSettings
from hybridsim_spark.columns import column, plain
from hybridsim_spark.errors import InputError
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.io.store import Location
from hybridsim_spark.job import Inputs
from hybridsim_spark.measures.names import kind_of
from hybridsim_spark.settings import convert

TEXT_OPTIONS = ("separator", "shingles", "ngrams", "stop_words")


def refuse_overlap(reader: Reader, settings: CommandSettings, output: Location) -> None:
    for name, path in _paths(settings):
        for location in reader.locate(path):
            # Clustering leaves the tables in its output folder alone, so it may read them.
            if location.overlaps(output / "clusters" if name == "similarities" else output):
                raise InputError(f"The output {output} overlaps the input {path}. Write to a folder of its own.")


def read_graph(reader: Reader, settings: CommandSettings, *, labelled: bool) -> tuple[Inputs, CommandSettings]:
    """Return the tables, and the settings with a DataFrame for each option that names a table."""
    measure = None if settings.measure == "auto" else measures.build(settings)
    vertices = read_vertices(reader, settings, [*settings.content, *settings.show], labelled=labelled)
    ids = vertices.select(column(vertices, settings.id, "The vertex table"))
    ends, length = (settings.src, settings.dst), measure.edge_length if measure else None
    amounts = _once(*filter(None, [settings.edge_weight, length]))
    assert settings.edges
    edges = reader.read(settings.edges, Wanted("edges", ends, amounts), dict.fromkeys(amounts, False), ids)
    pairs = reader.read(settings.pairs, Wanted("pairs", ends), {}, ids) if settings.pairs else None
    sources, targets = (
        reader.read(path, Wanted("ids", (settings.id,)), {}) if path else None
        for path in (settings.sources, settings.targets)
    )
    tables = {
        name: reader.read(settings.options[name], Wanted("pairs", ("src", "dst"), columns), {"score": False}, ids)
        for name, columns in _table_options(settings).items()
    }
    return Inputs(vertices, edges, pairs, sources, targets), replace(settings, options=settings.options | tables)


def read_vertices(reader: Reader, settings: CommandSettings, columns: list[str], *, labelled: bool) -> DataFrame:
    assert settings.vertices
    id, *others = _once(settings.id, *columns, *([settings.label] if labelled and settings.label else []))
    content = [name for name in others if plain(name) in map(plain, settings.content)]
    return reader.read(
        settings.vertices,
        Wanted("vertices", (id,), tuple(others)),
        {name: _holds_codes(settings, name) for name in content},
    )


def _holds_codes(settings: CommandSettings, name: str) -> bool:
    """Whether digits in a text file's content column stay text."""
    if settings.measure == "auto":
        marked = convert("categorical_columns", settings.options.get("categorical_columns", ()), tuple[str, ...])
        return any(map(settings.options.get, TEXT_OPTIONS)) or plain(name) in map(plain, marked)
    return any(map(settings.options.get, TEXT_OPTIONS)) or measures.build(settings).reads_as_text(name)


def _once(*names: str) -> tuple[str, ...]:
    return tuple({plain(name): name for name in reversed(names)}[key] for key in dict.fromkeys(map(plain, names)))


def _table_options(settings: CommandSettings) -> dict[str, tuple[str, ...]]:
    specs = {} if settings.measure == "auto" else measures.options_of(kind_of(settings.measure))
    return {
        name: spec.metadata["columns"]
        for name, spec in specs.items()
        if spec.metadata["columns"] and name in settings.options
    }


def _paths(settings: CommandSettings) -> Iterator[tuple[str, str]]:
    for name in ("vertices", "edges", "pairs", "sources", "targets", "similarities"):
        if path := getattr(settings, name):
            yield name, path
    yield from ((name, settings.options[name]) for name in _table_options(settings))
