"""Which files an input is made of, and their format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from pyspark.sql import SparkSession

from hybridsim_spark.errors import InputError
from hybridsim_spark.io.store import Location
from hybridsim_spark.spark.stages import literal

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


@dataclass(frozen=True)
class Listing:
    title: str  # the path as the user gave it
    format: str
    roots: list[Location]  # what the path matches
    files: list[Location]

    @classmethod
    def of(cls, spark: SparkSession, path: str) -> "Listing":
        roots = locate(spark, path)
        if len(roots) == 1 and (roots[0] / DELTA_LOG).exists():
            return cls(path, "Delta", roots, [])
        entries = [entry for root in roots for entry in _walk(root, top=len(roots) == 1)]
        files = [location for location, is_file in entries if is_file]
        if len(roots) > 1 or files != roots:  # whoever names one file means that file
            _refuse_tables(path, roots[0], [location for location, _ in entries])
        if len(roots) == 1 and (roots[0] / "_spark_metadata").exists():  # a stream's log of its committed files
            committed = spark.read.text(literal(roots[0].url)).inputFiles()
            files = [Location.of(spark, file, escaped=True) for file in committed]
        files = _filled(files, path)
        return cls(path, _format(files, path), roots, files)

    @property
    def nested(self) -> bool:
        """Whether some files lie in subfolders that are not partitions, such as day=1, all to one depth."""
        folders = [
            file.url.removeprefix(root.url).split("/")[1:-1]
            for root in self.roots
            for file in self.files
            if file.url.startswith(root.url + "/")
        ]
        return len(set(map(len, folders))) > 1 or any("=" not in name for names in folders for name in names)


def locate(spark: SparkSession, path: str) -> list[Location]:
    """Return what a path or a glob matches."""
    given = Location.of(spark, path)
    if not given.exists():
        if found := given.matches():
            return found
        raise InputError(f"{path} does not exist. Check the path (it was taken as {given}).")
    if _hidden(given.name) and not given.is_folder():
        raise InputError(f'Spark skips {path}, as its name starts with "{given.name[0]}". Rename the file.')
    return [given]


def _hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("._COPYING_")


def _walk(location: Location, *, top: bool = False) -> Iterator[tuple[Location, bool]]:
    """Yield each entry, and whether it is a data file. Hidden folders are not entered."""
    skipped = _hidden(location.name) and not top
    folder = not skipped and location.is_folder()
    yield location, not skipped and not folder
    for child in location.children() if folder else ():
        yield from _walk(child)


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


def _filled(files: list[Location], path: str) -> list[Location]:
    """Spark and Hive write a file of zero bytes for an empty partition. Any other is a failed export."""
    if not files:
        raise InputError(f'{path} holds no data files. Names that start with "_" or "." are skipped.')
    filled = [file for file in files if file.size()]
    for file in files if len(filled) < len(files) else ():
        if not file.size() and not (filled and re.match(r"part-|\d+_\d+$", file.name)):
            raise InputError(nothing_in(str(file)))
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
