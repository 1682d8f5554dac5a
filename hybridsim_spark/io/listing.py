"""Which files an input is made of, and their format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from pyspark.sql import SparkSession

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.store import Location
from hybridsim_spark.runtime.spark.stages import literal

COMPRESSED = {".gz", ".bz2", ".zst", ".lz4", ".snappy", ".deflate"}
SUFFIXES = {
    "Parquet": ".parquet .pq", "ORC": ".orc", "JSON": ".json .jsonl .ndjson", "text": ".csv .tsv .txt",
    "spreadsheet": ".xlsx .xlsm .xls .ods", "Avro": ".avro", "Arrow": ".arrow .feather", "Lance": ".lance",
    "an archive": ".zip .tar .tgz .7z .xz",
}  # fmt: skip
FORMATS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes.split()}
MAGIC = {
    b"PAR1": "Parquet", b"ORC": "ORC", b"PK\x03\x04": "an archive",
    b"Obj\x01": "Avro", b"ARROW1": "Arrow", b"SQLite f": "SQLite",
}  # fmt: skip
READABLE = ("Parquet", "ORC", "JSON", "text", "spreadsheet")
DELTA_LOG = "_delta_log"
# Such a table's folder also holds rows that were deleted or never committed.
TABLE_MARKS = {
    "Hudi": r"/\.hoodie$",
    "Iceberg": r"/metadata/[^/]*\.metadata\.json(\.gz)?$",
    "Paimon": r"/snapshot/snapshot-\d+$",
    "Hive ACID": r"/((delete_)?delta_\d{7,}_\d{7,}|base_\d{7,})(_\w+)?$",
}


class Entry(NamedTuple):
    location: Location
    folders: tuple[str, ...]  # those between it and what the path matched
    size: int | None  # None for a folder, and for what is hidden


@dataclass(frozen=True)
class Listing:
    title: str  # the path as the user gave it
    format: str
    roots: list[Location]  # what the path matches
    entries: list[Entry]  # the data files

    @classmethod
    def of(cls, spark: SparkSession, path: str) -> "Listing":
        roots = locate(spark, path)
        if len(roots) == 1 and (roots[0] / DELTA_LOG).exists():
            return cls(path, "Delta", roots, [])
        named = roots[0].url == Location.of(spark, path).url
        entries = [entry for root in roots for entry in _walk(root, named=named)]
        if not named or entries[0].size is None:  # whoever names one file means that file
            _refuse_tables(path, roots[0], [entry.location for entry in entries])
        files = [entry for entry in entries if entry.size is not None]
        if named and any(entry.location.name == "_spark_metadata" for entry in entries):  # a stream's committed files
            committed = {
                unquote(file).rpartition("/")[2] for file in spark.read.text(literal(roots[0].url)).inputFiles()
            }
            files = [file for file in files if file.location.name in committed]
        files = _filled(files, path)
        return cls(path, _format([file.location for file in files], path), roots, files)

    @property
    def files(self) -> list[Location]:
        return [entry.location for entry in self.entries]

    @property
    def nested(self) -> bool:
        """Whether some files lie in subfolders that are not partitions, such as day=1, all to one depth."""
        folders = {entry.folders for entry in self.entries}
        return len(set(map(len, folders))) > 1 or any("=" not in name for names in folders for name in names)

    @property
    def partitions(self) -> list[dict[str, str | None]]:
        """For each file, the values that its folders give its rows."""
        nested = self.nested
        return [{} if nested else dict(map(_partition, entry.folders)) for entry in self.entries]


def _partition(folder: str) -> tuple[str, str | None]:
    name, _, value = folder.partition("=")
    return unquote(name), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)


def locate(spark: SparkSession, path: str) -> list[Location]:
    """Return what a path or a glob matches."""
    given = Location.of(spark, path)
    if not given.exists():
        # Braces may span folders, as in {a/x,b/y}.
        patterns = spark._jvm.org.apache.hadoop.fs.GlobExpander.expand(given.url)  # type: ignore[union-attr]
        if found := [match for pattern in patterns for match in Location.of(spark, pattern).matches()]:
            return found
        raise InputError(f"{path} does not exist. Check the path (it was taken as {given}).")
    if _hidden(given.name) and not given.is_folder():
        raise InputError(f'Spark skips {path}, as its name starts with "{given.name[0]}". Rename the file.')
    return [given]


def _hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("._COPYING_")


def _walk(root: Location, *, named: bool) -> Iterator[Entry]:
    """Hidden folders are not entered, unless `named`."""
    hidden = _hidden(root.name) and not named
    folder = not hidden and root.is_folder()
    yield Entry(root, (), None if hidden or folder else root.size())
    waiting = [(root, tuple[str, ...]())] if folder else []
    for parent, folders in waiting:
        for child, size in parent.listed():
            yield Entry(child, folders, None if _hidden(child.name) else size)
            if size is None and not _hidden(child.name):
                waiting.append((child, (*folders, child.name)))


def _refuse_tables(path: str, root: Location, entries: list[Location]) -> None:
    logs = [entry for entry in entries if entry.name == DELTA_LOG]
    marks = [entry.url for entry in entries]
    # A partition of a table, or a glob within it, has the table's marks above it.
    above = root.parent
    while above:
        logs += [log for log in [above / DELTA_LOG] if log.exists()]
        marks += [mark.url for mark in [above / ".hoodie"] if mark.exists()]
        if above.name == "data" or root.name == "data":
            table = above.parent if above.name == "data" else above
            marks += [child.url for child in (table / "metadata").children()] if table else []
        above = above.parent if "=" in above.name else None
    if logs:
        raise InputError(
            f"{path} takes in files of the Delta table {logs[0].parent}, which may hold deleted rows. "
            "Name that table's own folder."
        )
    for name, pattern in TABLE_MARKS.items():
        if any(re.search(pattern, mark) for mark in marks):
            raise InputError(
                f"{path} belongs to a table in the {name} format, whose files may hold deleted rows. "
                "Read it through Spark's catalog, as table:NAME, or export it to Parquet."
            )


def _filled(files: list[Entry], path: str) -> list[Entry]:
    """Spark and Hive write a file of zero bytes for an empty partition. Any other is a failed export."""
    if not files:
        raise InputError(f'{path} holds no data files. Names that start with "_" or "." are skipped.')
    filled = [file for file in files if file.size]
    for location, _, size in files:
        if not size and not (filled and re.match(r"part-|\d+_\d+$", location.name)):
            raise InputError(nothing_in(str(location)))
    return filled


def nothing_in(file: str) -> str:
    return f"{file} is empty, as a failed export leaves it. Export it again or, for a table of no rows, give a header."


def _format(files: list[Location], path: str) -> str:
    """Go by the files' extension, or where that says nothing, by their first bytes."""
    examples = {}
    for file in files:
        suffixes = [suffix for suffix in PurePosixPath(file.name.lower()).suffixes if suffix not in COMPRESSED]
        examples[FORMATS.get(suffixes[-1] if suffixes else "")] = file
    if len(examples) > 1:
        listed = ", ".join(map(str, examples.values()))
        raise InputError(f"{path} holds files of several formats: {listed}. Use a glob that picks one.")
    ((kind, file),) = examples.items()
    if kind is None:
        start = file.read(8)
        kind = next((kind for magic, kind in MAGIC.items() if start.startswith(magic)), "text")
    if kind not in READABLE:
        raise InputError(f"{path} is {kind}, which is not read. Save the table as Parquet or CSV.")
    return kind
