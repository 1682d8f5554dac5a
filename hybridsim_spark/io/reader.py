"""From a file, folder, glob, catalog table or table in memory to a dataset."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrow import Batches, is_text
from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.columnar import read_columnar
from hybridsim_spark.io.listing import Listing, matches
from hybridsim_spark.io.memory import MemoryTable
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.locations import Location
from hybridsim_spark.runtime.runner import Runner

CATALOG = "table:"
# As Spark's own readers word it.
DAMAGE = re.compile(r"CANNOT_READ_FILE_FOOTER|not a Parquet file|Malformed ORC|CANNOT_MERGE\w+|PARQUET_TYPE\w+.*")


@dataclass(frozen=True)
class Reader:
    runner: Runner
    encoding: str = "utf-8"
    tables: Mapping[str, Dataset | MemoryTable] = field(default_factory=dict)  # a caller's own, by title for a path
    _opened: list[Any] = field(default_factory=list)  # the files' identity, or a table of the catalog

    def read(self, path: str, wanted: Wanted, typed: dict[str, bool], ids: Dataset | None = None) -> Dataset:
        """Read a table that has the wanted columns.

        `typed` names the columns of a text file that may be more than text, each with whether its digits are codes.
        The vertices' `ids` tell a header or a title from a row.
        """
        if table := self.tables.get(path):
            found = self.runner.open(table.dataset(wanted)) if isinstance(table, MemoryTable) else table
        elif path.startswith(CATALOG):
            found, _ = self.runner.read_catalog(path.removeprefix(CATALOG))
            self._opened.append(found.select({name: [name] for name in wanted.used_in(found.columns, path)}))
        elif (listing := self._listing(path)).format == "Delta":
            found = self.runner.read_files("Delta", listing.roots) or self._delta(listing, wanted)
        elif listing.format in ("Parquet", "ORC"):
            found = self._columnar(listing, wanted)
        else:
            return self._text(listing, wanted, typed, ids)
        return _selected(found, path, wanted)

    def locate(self, path: str) -> Iterable[Location]:
        """Return where an input's data lies."""
        if path.startswith(CATALOG):
            return self.runner.read_catalog(path.removeprefix(CATALOG))[1]
        return matches(self.runner, path)

    def identities(self) -> list[Any]:
        """Plain data that changes with any table read so far. The catalog's may be views, so their rows are hashed."""
        return [own.digest() if isinstance(own, Dataset) else own for own in self._opened]

    def _listing(self, path: str) -> Listing:
        listing = Listing.of(self.runner, path)
        self._opened.append(listing.identity())  # before they are read, so that no change goes unseen
        return listing

    def _columnar(self, listing: Listing, wanted: Wanted) -> Dataset:
        try:
            return read_columnar(self.runner, listing, wanted)
        except Exception as error:
            if isinstance(error, InputError) or not (damage := DAMAGE.search(str(error))):
                raise
            raise InputError(
                f"{listing.title} cannot be read as {listing.format} ({damage[0]}). "
                "Check that its files are whole, and of one schema."
            ) from None

    def _delta(self, listing: Listing, wanted: Wanted) -> Dataset:
        from hybridsim_spark.io.delta import read_delta  # which loads deltalake

        return read_delta(self.runner, listing, wanted)

    def _text(self, listing: Listing, wanted: Wanted, typed: dict[str, bool], ids: Dataset | None) -> Dataset:
        from hybridsim_spark.io.splits import TextInput  # DuckDB is loaded only for text

        known = cache(partial(self._vertices_among, ids)) if ids else None
        return TextInput(listing.title, listing.format, wanted, typed, self.encoding).read(self.runner, listing, known)

    def _vertices_among(self, ids: Dataset, words: frozenset[str]) -> set[str]:
        texts = is_text(ids.schema.types[0])
        return set().union(*self.runner.map("look for a header's words", partial(_held, words), ids) if texts else ())


def _held(words: frozenset[str], batches: Batches) -> set[str]:
    return {id for batch in batches for id in batch[0].filter(pc.is_in(batch[0], pa.array(words))).to_pylist()}


def _selected(table: Dataset, path: str, wanted: Wanted) -> Dataset:
    """Find the columns now, while their file can be named. The keys get the wanted names."""
    keys, used = wanted.find_keys(table.columns, path), wanted.used_in(table.columns, path)
    if wanted.kind == "vertices":
        return table
    taken = set(map(plain, wanted.keys))
    others = {name: [name] for name in used if plain(name) not in taken and (wanted.rest or name not in keys)}
    return table.select({name: [key] for key, name in zip(keys, wanted.keys, strict=True)} | others)
