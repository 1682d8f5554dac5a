"""Opening the tables that the settings name."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations

from hybridsim_spark import measures
from hybridsim_spark.app.config import INPUTS, CommandSettings
from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.cleaning import IF_A_LOG
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.pipeline import Inputs, Job, prepare
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.locations import Location
from hybridsim_spark.runtime.runner import Runner

log = logging.getLogger(__name__)

_ID = r"s?[ _.-]?(id|idx|key|no|name)?"
USER_NAMES = re.compile(rf"(user|customer|client|visitor|shopper|buyer|member|reviewer){_ID}|uid")
ITEM_NAMES = re.compile(rf"(item|product|article|movie|book|song|track|video|sku){_ID}|iid|asin|isbn")


class _Links(Wanted):
    """An edge table's ends. Were they users and items, user 17 would be read as item 17."""

    def find_keys(self, header: Sequence[str], table: str) -> tuple[str, ...]:
        user, item = (next(filter(names.fullmatch, map(plain, header)), None) for names in (USER_NAMES, ITEM_NAMES))
        if user and item and not self.keys_in(header):
            raise InputError(
                f'{table} has the columns "{user}" and "{item}", as a log of which user had which item does. '
                "Give it as --interactions or, if both hold ids of the vertices, name them with --src and --dst."
            )
        return super().find_keys(header, table)


@dataclass(frozen=True)
class _Ids(Wanted):
    """A list of ids, whose column may also have the name of the vertices' own."""

    alias: str = "id"

    @property
    def key_choices(self) -> list[tuple[str, ...]]:
        return [*super().key_choices, (self.alias,)]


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
            edges = self.edges(settings.edges, ids)
            pairs, sources, targets = self._listed(settings, ids)
            interactions = self._interactions(settings) if settings.interactions else None
            tables = {
                name: read(settings.options[name], Wanted("pairs", ("src", "dst"), columns), {"score": False}, ids)
                for name, columns in measures.table_options(settings).items()
            }
        inputs = Inputs(vertices, edges, pairs, sources, targets, interactions)
        return inputs, replace(settings, options=settings.options | tables)

    def similarities(self, score: str) -> tuple[Dataset, Dataset | None]:
        """Return a computed table, and any vertices."""
        settings = replace(self.settings, content=(), same=(), different=())
        assert settings.similarities
        scores = self.reader.read(settings.similarities, Wanted("pairs", ("src", "dst"), (score,)), {score: False})
        return scores, self._vertices(settings, labelled=True) if settings.vertices else None

    def edges(self, path: str | None, ids: Dataset) -> Dataset | None:
        if not path:
            return None
        settings, ends = self.settings, (self.settings.src, self.settings.dst)
        if any(USER_NAMES.fullmatch(a) and ITEM_NAMES.fullmatch(b) for a, b in permutations(map(plain, ends))):
            log.warning("Both ends of an edge are vertices, so user 17 is item 17. %s", IF_A_LOG)
        amounts = once(*filter(None, [settings.edge_weight, measures.edge_length(settings)]))
        wanted = _Links("edges", ends, amounts, rest=settings.edge_where is not None)
        return self.reader.read(path, wanted, dict.fromkeys(amounts, False), ids)

    def _listed(self, settings: CommandSettings, ids: Dataset) -> list[Dataset | None]:
        """Any pairs, sources and targets. Where the result lists items for users, they may be named so."""
        ends, keys = (settings.src, settings.dst), (settings.id, settings.id)
        if settings.lists_for_users:
            ends = keys = settings.user, settings.item
        wanted = [Wanted("pairs", ends), *(_Ids("ids", (key,), alias=settings.id) for key in keys)]
        paths = settings.pairs, settings.sources, settings.targets
        return [self.reader.read(path, own, {}, ids) if path else None for path, own in zip(paths, wanted, strict=True)]

    def _interactions(self, settings: CommandSettings) -> Dataset:
        assert settings.interactions
        values = once(*filter(None, [settings.interaction_weight, settings.time]))
        wanted = Wanted("edges", (settings.user, settings.item), values)
        table = self.reader.read(settings.interactions, wanted, dict.fromkeys(values, False))
        named = {"weight": settings.interaction_weight, "time": settings.time}
        return table.pick(INPUTS["interactions"], src=settings.user, dst=settings.item, **named)

    def _vertices(self, settings: CommandSettings, *, labelled: bool) -> Dataset:
        assert settings.vertices
        id, *others = once(settings.id, *settings.columns, *([settings.label] if labelled and settings.label else []))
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


def once(*names: str) -> tuple[str, ...]:
    """The first spelling of each name."""
    compared = list(map(plain, names))
    return tuple(names[compared.index(name)] for name in dict.fromkeys(compared))
