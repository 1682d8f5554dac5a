"""Opening the tables that the settings name."""

from contextlib import suppress
from dataclasses import dataclass, replace

from hybridsim_spark import measures
from hybridsim_spark.app.config import INPUTS, CommandSettings
from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.pipeline import Inputs, Job, prepare
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.locations import Location
from hybridsim_spark.runtime.runner import Runner


@dataclass
class Request:
    """The settings of a command or a call, and the means to read its tables."""

    settings: CommandSettings
    reader: Reader

    @property
    def runner(self) -> Runner:
        return self.reader.runner

    def job(self, *, labelled: bool = False) -> Job:
        return prepare(*self.graph(labelled=labelled), self.runner, labelled=labelled)

    def graph(self, *, labelled: bool = False) -> tuple[Inputs, CommandSettings]:
        """Return the tables, and the settings with a dataset for each option that names a table."""
        settings, read = self.settings, self.reader.read
        with self.runner.step("read"):
            if settings.vertices and settings.typed_content:
                with suppress(InputError):  # an item such as size=1 is a field only if no column has that name
                    read(settings.vertices, Wanted("vertices", (settings.id,), settings.typed_content), {})
                    settings = settings.as_typed()
            vertices = self._vertices(settings, labelled=labelled)
            ids = vertices.pick("The vertex table", id=settings.id)
            ends = (settings.src, settings.dst)
            amounts = _once(*filter(None, [settings.edge_weight, measures.edge_length(settings)]))
            wanted = Wanted("edges", ends, amounts, rest=settings.edge_where is not None)
            edges = read(settings.edges, wanted, dict.fromkeys(amounts, False), ids) if settings.edges else None
            pairs = read(settings.pairs, Wanted("pairs", ends), {}, ids) if settings.pairs else None
            sources, targets = (
                read(path, Wanted("ids", (settings.id,)), {}, ids) if path else None
                for path in (settings.sources, settings.targets)
            )
            tables = {
                name: read(settings.options[name], Wanted("pairs", ("src", "dst"), columns), {"score": False}, ids)
                for name, columns in measures.table_options(settings).items()
            }
        return Inputs(vertices, edges, pairs, sources, targets), replace(settings, options=settings.options | tables)

    def similarities(self, score: str) -> tuple[Dataset, Dataset | None]:
        """Return a computed table, and any vertices."""
        settings = replace(self.settings, content=(), same=(), different=())
        assert settings.similarities
        scores = self.reader.read(settings.similarities, Wanted("pairs", ("src", "dst"), (score,)), {score: False})
        return scores, self._vertices(settings, labelled=True) if settings.vertices else None

    def _vertices(self, settings: CommandSettings, *, labelled: bool) -> Dataset:
        assert settings.vertices
        id, *others = _once(settings.id, *settings.columns, *([settings.label] if labelled and settings.label else []))
        content = [name for name in others if plain(name) in map(plain, settings.content)]
        typed = {name: measures.reads_as_text(settings, name) for name in content}
        return self.reader.read(settings.vertices, Wanted("vertices", (id,), tuple(others)), typed)


def refuse_overlap(reader: Reader, settings: CommandSettings, output: Location) -> None:
    paths = {name: path for name, path in settings.paths.items() if name in INPUTS}
    paths |= {name: settings.options[name] for name in measures.table_options(settings)}
    for name, path in paths.items():
        for location in reader.locate(path):
            # Clustering leaves the tables in its output folder alone, so it may read them.
            if location.overlaps(output / "clusters" if name == "similarities" else output):
                raise InputError(f"The output {output} overlaps the input {path}. Write to a folder of its own.")


def _once(*names: str) -> tuple[str, ...]:
    """The first spelling of each name."""
    compared = list(map(plain, names))
    return tuple(names[compared.index(name)] for name in dict.fromkeys(compared))
