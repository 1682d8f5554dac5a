"""Reading CSV, TSV, edge lists and JSON Lines. Spark moves the lines, and each file is parsed by one task."""

import codecs
import io
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hybridsim_spark.columns import find, plain
from hybridsim_spark.errors import InputError
from hybridsim_spark.io.cells import Cells, nested
from hybridsim_spark.io.records import Record, Wanted
from hybridsim_spark.spark.stages import Stages

Parser = Callable[[Iterable[str], str, Wanted], Iterator[Record]]

BATCH_ROWS = 5000


@dataclass(frozen=True)
class TextTable:
    frame: DataFrame  # the wanted columns, and then whether the row may be a header with unknown names
    headless: list[dict[str, Any]]  # the notes of the files that have no known header


def read_text(
    stages: Stages,
    path: str,
    title: str,
    parser: Parser,
    wanted: Wanted,
    encoding: str,
    typed: dict[str, bool],
) -> TextTable:
    """`typed` names the columns that may be more than text, each with whether its digits are codes."""
    lines = stages.spark.read.text(path, lineSep="\n").selectExpr(
        "_metadata.file_path as file",
        "_metadata.file_block_start as start",
        "monotonically_increasing_id() as place",
        "cast(value as binary) as line",
    )
    ordered = lines.repartition("file").sortWithinPartitions("file", "start", "place").select("file", "line")
    cells = {i: Cells(f"c{i}", name, title, codes=typed[name]) for i, name in enumerate(wanted.names) if name in typed}
    parse = _Parse(parser, wanted, encoding, tuple(cells))
    parsed = stages.keep(
        ordered.mapInArrow(parse, ", ".join(f"{name} string" for name in parse.columns) + ", whole long")
    )

    surveys = (column.survey().alias(column.name) for column in cells.values())
    found = parsed.agg(F.collect_list("note").alias("notes"), F.expr("bit_and(whole) as whole"), *surveys).collect()[0]
    notes = [json.loads(note) for note in found.notes]
    if keys := [name for note in notes for name in note.get("names", ())]:
        for name in wanted.names:
            find(name, list({plain(key): key for key in keys}.values()), title)

    semicolons = any(note["delimiter"] == ";" for note in notes)
    columns = [
        cells[i].typed(found[f"c{i}"], semicolons=semicolons) if i in cells
        else F.col(f"c{i}").cast("long" if keys and found.whole >> i & 1 else "string")
        for i in range(len(wanted.names))
    ]  # fmt: skip
    doubtful = F.get_json_object("note", "$.headless").isNotNull().alias(" first row ")
    named = (column.alias(name) for column, name in zip(columns, wanted.names, strict=True))
    return TextTable(parsed.select(*named, doubtful), [note for note in notes if "headless" in note])


@dataclass(frozen=True)
class _Parse:
    parser: Parser
    wanted: Wanted
    encoding: str
    typed: Collection[int]

    @property
    def columns(self) -> list[str]:
        extras = [f"c{i}_{part}" for i in self.typed for part in ("kind", "json")]
        return [*(f"c{i}" for i in range(len(self.wanted.names))), *extras, "note"]

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([*((name, pa.string()) for name in self.columns), ("whole", pa.int64())])
        lines = (
            line for batch in batches for line in zip(batch["file"].to_pylist(), batch["line"].to_pylist(), strict=True)
        )
        for url, group in groupby(lines, itemgetter(0)):
            file = unquote(url).removeprefix("file://").removeprefix("file:")
            rows = map(self._row, self.parser(_decoded(map(itemgetter(1), group), self.encoding), file, self.wanted))
            try:
                while chunk := list(islice(rows, BATCH_ROWS)):
                    yield pa.RecordBatch.from_arrays(list(map(list, zip(*chunk, strict=True))), schema=schema)
            except UnicodeError as error:
                near = ""
                if isinstance(error, UnicodeDecodeError):
                    near = f" near {bytes(error.object[max(0, error.start - 30) : error.end + 10])!r}"
                raise InputError(
                    f"{file} is not valid {self.encoding}{near}. "
                    "Name its encoding with --encoding, such as cp1252 or utf-16."
                ) from None

    def _row(self, record: Record) -> list[Any]:
        """The last value has a bit for each cell that is null or a JSON integer."""
        cells, whole = record.cells, 0
        for i, cell in enumerate(cells):
            if type(cell) is not str:
                whole |= (i < 62 and (cell is None or (type(cell) is int and -(2**63) <= cell < 2**63))) << i
                cells[i] = None if cell is None else json.dumps(cell, ensure_ascii=False)
        extras = [part for i in self.typed for part in nested(cells[i] or "")]
        return [*cells, *extras, record.note and json.dumps(record.note), whole]


def _decoded(lines: Iterator[bytes], encoding: str) -> Iterable[str]:
    """Spark has cut the bytes at each 0x0A, which in some encodings is not a whole character."""
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return io.TextIOWrapper(
        io.BufferedReader(_Joined(lines, len("aa".encode(encoding)) - len("a".encode(encoding)))), encoding
    )


class _Joined(io.RawIOBase):
    def __init__(self, lines: Iterator[bytes], unit: int) -> None:
        self._chunks, self._rest = self._join(lines, unit), memoryview(b"")

    @staticmethod
    def _join(lines: Iterator[bytes], unit: int) -> Iterator[bytes]:
        size, separator = 0, b""
        while chunk := list(islice(lines, 1000)):
            joined = separator + b"\n".join(chunk)
            size, separator = size + len(joined), b"\n"
            yield joined
        yield b"\n" * bool(size % unit)  # the file's last byte, if Spark took it for the end of a line

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            chunk = next(self._chunks, None)
            if chunk is None:
                return 0
            self._rest = memoryview(chunk)
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
