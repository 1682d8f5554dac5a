"""From a file, folder, glob or catalog table to a DataFrame."""

import logging
import re
from pathlib import PurePosixPath

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, ParseException, PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hybridsim_spark.columns import find, find_ends, quoted
from hybridsim_spark.errors import InputError
from hybridsim_spark.io.records import Wanted, delimited, json_lines
from hybridsim_spark.io.store import Location
from hybridsim_spark.io.textfiles import TextTable, read_text
from hybridsim_spark.spark.stages import Stages, literal

log = logging.getLogger(__name__)

CATALOG = "table:"
COMPRESSED = {".gz", ".bz2", ".zst", ".lz4", ".snappy", ".deflate"}
FORMATS = {
    ".parquet": "parquet", ".pq": "parquet", ".orc": "orc", ".json": "json", ".jsonl": "json", ".ndjson": "json",
    ".csv": "text", ".tsv": "text", ".txt": "text", ".xlsx": "packed", ".xls": "packed", ".zip": "packed",
}  # fmt: skip
MAGIC = {b"PAR1": "parquet", b"ORC": "orc", b"PK\x03\x04": "packed", b'{"': "json"}
DAMAGE = re.compile(
    r"CANNOT_READ_FILE_FOOTER|not a Parquet file|Malformed ORC|CANNOT_MERGE\w+|PARQUET_TYPE\w+"
    r"|Unexpected end of input|not a gzip file|incorrect header check"
)


class Reader:
    def __init__(self, stages: Stages, encoding: str) -> None:
        self.stages, self.spark, self.encoding = stages, stages.spark, encoding

    def read(self, path: str, wanted: Wanted, typed: dict[str, bool], ids: DataFrame | None = None) -> DataFrame:
        """Read a table that has the wanted columns.

        `typed` is as for `read_text`. The vertices' `ids` tell a header with unknown names from a first edge.
        """
        if path.startswith(CATALOG):
            return _checked(self._catalog_table(path), path, wanted)
        self.locate(path)
        given = Location.of(self.spark, path)
        pattern = literal(given.url) if given.exists() else given.url
        kind = self._format(pattern, path)
        try:
            if kind in ("parquet", "orc"):
                return _checked(self.spark.read.load(pattern, kind, mergeSchema=True), path, wanted)
            parser = json_lines if kind == "json" else delimited
            table = read_text(self.stages, pattern, path, parser, wanted, self.encoding, typed)
        except (Py4JJavaError, PySparkException) as error:
            if damage := DAMAGE.search(str(error)):
                raise InputError(
                    f"{path} cannot be read as {kind} ({damage[0]}). Check that its files are whole, and of one schema."
                ) from None
            raise
        return _without_headers(table, wanted, ids)

    def locate(self, path: str) -> list[Location]:
        """Return where an input's data lies."""
        if path.startswith(CATALOG):
            folders = {file.rpartition("/")[0] for file in self._catalog_table(path).inputFiles()}
            return [Location.of(self.spark, folder, escaped=True) for folder in folders]
        given = Location.of(self.spark, path)
        if given.exists() and given.name[:1] in ("_", ".") and not given.is_folder():
            raise InputError(f'Spark skips {path}, as its name starts with "{given.name[0]}". Rename the file.')
        if found := [given] if given.exists() else given.matches():
            return found
        raise InputError(f"{path} does not exist. Check the path (it was taken as {given}).")

    def _catalog_table(self, path: str) -> DataFrame:
        try:
            return self.spark.table(path.removeprefix(CATALOG))
        except (AnalysisException, ParseException):
            raise InputError(
                f"The catalog has no {path}. Check the name, and that Spark is set up for your catalog, such as with "
                "--conf spark.sql.catalogImplementation=hive."
            ) from None

    def _format(self, pattern: str, path: str) -> str:
        """Go by the files' extension, or where that says nothing, by their first bytes."""
        by_suffix = {}
        for file in self.spark.read.format("text").load(pattern).inputFiles():
            suffixes = [suffix for suffix in PurePosixPath(file.lower()).suffixes if suffix not in COMPRESSED]
            by_suffix[FORMATS.get(suffixes[-1] if suffixes else "")] = file
        if not by_suffix:
            raise InputError(
                f'{path} holds no data files. Spark skips subfolders, and names that start with "_" or ".".'
            )
        if len(by_suffix) > 1:
            raise InputError(
                f"{path} holds files of several formats: {', '.join(by_suffix.values())}. Use a glob that picks one."
            )
        ((kind, file),) = by_suffix.items()
        if kind is None:
            start = Location.of(self.spark, file, escaped=True).read(4)
            kind = next((kind for magic, kind in MAGIC.items() if start.startswith(magic)), "text")
        if kind == "packed":
            raise InputError(f"{path} is a spreadsheet or an archive. Save it as CSV or Parquet.")
        return kind


def _checked(frame: DataFrame, path: str, wanted: Wanted) -> DataFrame:
    """Find the columns now, while their file can be named. The keys get the wanted names."""
    present = frame.columns
    if len(wanted.keys) == 2:
        src, dst = wanted.keys_in(present) or (("src", "dst") if wanted.kind == "pairs" else wanted.keys)
        keys: tuple[str, ...] = find_ends(src, dst, present, path)
    else:
        keys = (
            present[0]
            if wanted.kind == "ids" and len(present) == 1
            else find((wanted.keys_in(present) or wanted.keys)[0], present, path),
        )
    others = [find(name, present, path) for name in wanted.others]
    if wanted.kind == "vertices":
        return frame
    return frame.select(
        *(quoted(key).alias(name) for key, name in zip(keys, wanted.keys, strict=True)), *map(quoted, others)
    )


def _without_headers(table: TextTable, wanted: Wanted, ids: DataFrame | None) -> DataFrame:
    """A first row of two words, neither of them a vertex, is a header."""
    *columns, first_row = map(quoted, table.frame.columns)
    frame, firsts = (
        table.frame,
        {note["file"]: note["headless"] for note in table.headless if len(wanted.keys) == 2},
    )
    words = {cell for cells in firsts.values() for cell in cells[:2] if re.search(r"[^\W\d_]", cell)}
    if words and ids is not None:
        text = quoted(ids.columns[0]).cast("string")
        words -= {row[0] for row in ids.where(text.isin(list(words))).select(text).collect()}
        for file, cells in firsts.items():
            if not set(cells[:2]) <= words:
                continue
            if len(cells) > 2:
                raise InputError(
                    f"{file} has no columns src and dst. Its columns: {', '.join(cells)}. "
                    "Name the ends with --src and --dst."
                )
            log.warning('The first row of %s names no vertex, so "%s" and "%s" are taken as a header.', file, *cells)
            frame = frame.where(
                ~(first_row & columns[0].eqNullSafe(F.lit(cells[0])) & columns[1].eqNullSafe(F.lit(cells[1])))
            )
    return frame.select(*columns)
