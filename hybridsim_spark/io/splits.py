"""Reading large text inputs in splits, each in a task of its own.

The parsing is speculative. A split is taken to start at a row, which the one before confirms by ending outside quotes.
Each split finds its columns' types alone, and those hold if all agree. If anything is amiss, the driver reads the whole
input instead. So the rows, and any message, are always those of one reader that goes from start to end.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import spans
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.decoding import CODECS, decoded, decompressed
from hybridsim_spark.io.listing import Listing
from hybridsim_spark.io.records import Known, Wanted
from hybridsim_spark.io.textfiles import JSON_START, Heading, TextTable
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.locations import Location
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.schemas import conformed, readable_schema
from hybridsim_spark.runtime.storage import Part, scratch

log = logging.getLogger(__name__)

SPLIT_BYTES = 32 * 2**20
AHEAD_BYTES = 2**20  # within which a row must start


class _Split(NamedTuple):
    """A whole file, or its rows from the first that starts after `start` to the last that starts by `start + size`."""

    file: Location
    size: int
    start: int | None = None
    heading: Heading | None = None  # of a delimited file
    quotes: tuple[int, int] | None = None  # that come before its two ends, where a line may end within quotes


class _Parsed(NamedTuple):
    parts: list[Part]
    schema: pa.Schema
    findings: list[Any]
    warnings: list[str]


@dataclass(frozen=True)
class TextInput:
    """Text files, and what is wanted of them."""

    title: str
    format: str
    wanted: Wanted
    typed: dict[str, bool]
    encoding: str

    def read(self, runner: Runner, listing: Listing, known: Known | None) -> Dataset:
        if found := self._in_splits(runner, listing, known):
            parts = list(chain.from_iterable(own.parts for own in found))
            rows, warnings = runner.read_stored(parts, found[0].schema), max(own.warnings for own in found)
        else:
            with runner.scratch() as folder, self._table(Path(folder), known) as table:
                for file in listing.files:
                    table.add(decompressed(file, Path(folder)), str(file), self.format)
                batches = table.batches(self.typed)
                rows, warnings = runner.load(batches, readable_schema(batches.schema)), table.warnings
        for warning in warnings:
            log.warning("%s", warning)
        return rows

    def _in_splits(self, runner: Runner, listing: Listing, known: Known | None) -> list[_Parsed]:
        sizes = [entry.size or 0 for entry in listing.entries]
        if self.format == "spreadsheet" or sum(sizes) < 2 * SPLIT_BYTES or not runner.reach(listing.files[0]):
            return []
        splits = []
        for file, size in zip(listing.files, sizes, strict=True):
            try:
                splits += self._splits(runner, file.without_java(), size, known)
            except InputError:  # which the whole file may not share
                return []
        tasks = [splits[some] for some in spans(np.array([split.size for split in splits]), SPLIT_BYTES)]
        found = runner.map("parse the text", self._parse, tasks) if len(tasks) > 1 else []
        parsed = list(filter(None, found))
        if parsed and len(parsed) == len(found) and all(own.findings == parsed[0].findings for own in parsed):
            return parsed
        log.info("%s cannot be parsed in splits, so the driver reads it. Parquet would be quicker.", self.title)
        runner.drop(parsed)
        return []

    def _splits(self, runner: Runner, file: Location, size: int, known: Known | None) -> list[_Split]:
        if size < 2 * SPLIT_BYTES or self.encoding != "utf-8" or not _has_plain_lines(file):
            return [_Split(file, size)]
        # The last takes any rest, which alone might be too few rows to tell a type by.
        bounds = [*range(0, size - SPLIT_BYTES + 1, SPLIT_BYTES), size]
        splits = [_Split(file, stop - start, start) for start, stop in pairwise(bounds)]
        with runner.scratch() as folder, decoded(_head(splits[0], Path(folder)), str(file), self.encoding) as text:
            if self.format == "JSON" or JSON_START.match(text.read(1000)):
                return splits
            text.seek(0)
            first = Heading.of(text, str(file), self.wanted, known)
        later = first._replace(layout=replace(first.layout, start=0))
        splits = [split._replace(heading=later if split.start else first) for split in splits]
        if first.layout.is_edge_list:
            return splits
        quotes = pairwise(accumulate(runner.map("count the quotes", _quotes_in, splits), initial=0))
        return [split._replace(quotes=own) for split, own in zip(splits, quotes, strict=True)]

    def _parse(self, splits: Sequence[_Split]) -> _Parsed | None:
        try:
            with scratch() as folder, self._table(Path(folder), _unknown, threads=1) as table:
                for split in splits:
                    table.add(_copy(split, Path(folder)), str(split.file), self.format, split.heading)
                batches = table.batches(self.typed)
                schema = readable_schema(batches.schema)
                parts = [Part.write(conformed(batch, schema)) for batch in batches]
                return _Parsed(parts, schema, [schema, *table.findings], table.warnings)
        except InputError:
            return None

    def _table(self, folder: Path, known: Known | None, **limits: int) -> TextTable:
        return TextTable(folder, self.title, self.wanted, self.encoding, known, **limits)


def _unknown(words: frozenset[str]) -> set[str]:
    raise InputError("Only the driver can ask which words are vertices.")


def _head(split: _Split, folder: Path) -> Path:
    (folder / "head").write_bytes(split.file.read(split.size).rpartition(b"\n")[0])
    return folder / "head"


def _has_plain_lines(file: Location) -> bool:
    """It is not compressed, in UTF-16 or UTF-32, or one JSON array."""
    first = file.read(4)
    return Path(file.name).suffix not in CODECS and b"\0" not in first and first[0] not in b"\xfe\xff["


def _quotes_in(split: _Split) -> int:
    with split.file.opened() as source:
        return int(np.count_nonzero(np.frombuffer(source.read_at(split.size, split.start), np.uint8) == ord('"')))


def _copy(split: _Split, folder: Path) -> Path:
    if split.start is None:
        return decompressed(split.file, folder)
    with split.file.opened() as source:
        ends = zip((split.start, split.start + split.size), split.quotes or (None, None), strict=True)
        start, stop = (_next_row(source, at, quotes) for at, quotes in ends)
        (folder / "split").write_bytes(source.read_at(stop - start, start))
    return folder / "split"


def _next_row(source: pa.NativeFile, at: int, quotes: int | None) -> int:
    """After the next line that has an even number of quotes before its end. A stray quote may leave none that has."""
    if at in (0, source.size()):
        return at
    ahead = np.frombuffer(source.read_at(min(AHEAD_BYTES, source.size() - at), at), np.uint8)
    ends = np.flatnonzero(ahead == ord("\n"))
    if quotes is not None:
        even = (quotes + np.searchsorted(np.flatnonzero(ahead == ord('"')), ends)) % 2 == 0
        ends = ends[even] if even.any() else ends
    if not len(ends):
        raise InputError("A line is too long.")
    return at + int(ends[0]) + 1
