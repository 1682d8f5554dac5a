"""Reading large text inputs in splits, each in a task of its own.

The parsing is speculative. A split is taken to start at a row, which the one before confirms by ending outside quotes.
Each split finds its columns' types alone, and those hold if all agree. If anything is amiss, the driver reads the whole
input instead. So the rows, and any message, are always those of one reader that goes from start to end.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import spans
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.decoding import CODECS, decoded, decompressed
from hybridsim_spark.io.listing import Listing
from hybridsim_spark.io.records import Known, Wanted
from hybridsim_spark.io.textfiles import JSON_START, MOST_ROW_BYTES, Heading, TextTable
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.locations import Location
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.schemas import conformed, readable_schema
from hybridsim_spark.runtime.storage import Part, scratch

log = logging.getLogger(__name__)

SPLIT_BYTES = 32 * 2**20


class _Split(NamedTuple):
    file: Location
    size: int
    start: int | None = None  # it has the lines that start in its bytes; None for a whole file
    heading: Heading | None = None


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
        files = (file.without_java() for file in listing.files)
        splits = [
            own for file, size in zip(files, sizes, strict=True) for own in self._splits(runner, file, size, known)
        ]
        tasks = [splits[some] for some in spans(np.array([split.size for split in splits]), SPLIT_BYTES)]
        found = runner.map("parse the text", self._parse, tasks) if len(tasks) > 1 else []
        parsed = list(filter(None, found))
        if parsed and len(parsed) == len(found) and all(own.findings == parsed[0].findings for own in parsed):
            return parsed
        log.info("%s cannot be parsed in splits, so the driver reads it. Parquet would be quicker.", self.title)
        runner.drop(parsed)
        return []

    def _splits(self, runner: Runner, file: Location, size: int, known: Known | None) -> Iterator[_Split]:
        first = file.read(4) if size > SPLIT_BYTES else b"["
        if Path(file.name).suffix in CODECS or self.encoding != "utf-8" or b"\0" in first or first[:1] in b"[\xfe\xff":
            yield _Split(file, size)
            return
        with runner.scratch() as folder:
            head = _copy(_Split(file, SPLIT_BYTES, 0), Path(folder))
            with decoded(head, str(file), self.encoding) as text:
                is_json = self.format == "JSON" or JSON_START.match(text.read(1000))
                text.seek(0)
                heading = None if is_json else Heading.of(text, str(file), self.wanted, known)
        for start in range(0, size, SPLIT_BYTES):
            # The last takes any rest, which alone might be too few rows to tell a type by.
            is_last = start + 2 * SPLIT_BYTES > size
            yield _Split(file, size - start if is_last else SPLIT_BYTES, start, heading)
            if is_last:
                return
            heading = heading and heading._replace(layout=replace(heading.layout, start=0))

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


def _copy(split: _Split, folder: Path) -> Path:
    if split.start is None:
        return decompressed(split.file, folder)
    with split.file.opened() as source:
        start, stop = (_next_line(source, at) for at in (split.start, split.start + split.size))
        (folder / "split").write_bytes(source.read_at(stop - start, start))
    return folder / "split"


def _next_line(source: pa.NativeFile, at: int) -> int:
    """Where the first line starts, from that byte on."""
    if not at:
        return 0
    for start in range(at - 1, min(at + MOST_ROW_BYTES, source.size()), 2**16):
        if (end := source.read_at(min(2**16, source.size() - start), start).find(b"\n")) >= 0:
            return start + end + 1
    if at + MOST_ROW_BYTES < source.size():
        raise InputError("A line is too long.")
    return source.size()
