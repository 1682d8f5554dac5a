"""Which files an input is made of, and their format."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.decoding import CODECS
from hybridsim_spark.runtime.locations import DENIED, Location, concurrently
from hybridsim_spark.runtime.runner import Runner

SUFFIXES = {
    "Parquet": ".parquet .pq",
    "ORC": ".orc",
    "JSON": ".json .jsonl .ndjson",
    "text": ".csv .tsv .txt",
    "spreadsheet": ".xlsx .xlsm .xls .ods",
    "Avro": ".avro",
    "Arrow": ".arrow .feather",
    "Lance": ".lance",
    "an archive": ".zip .tar .tgz .7z .xz",
}
FORMATS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes.split()}
MAGIC = {
    b"PAR1": "Parquet",
    b"ORC": "ORC",
    b"PK\x03\x04": "an archive",
    b"Obj\x01": "Avro",
    b"ARROW1": "Arrow",
    b"SQLite f": "SQLite",
}
READABLE = ("Parquet", "ORC", "JSON", "text", "spreadsheet")
DELTA_LOG, STREAM_LOG = "_delta_log", "_spark_metadata"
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
    def of(cls, runner: Runner, path: str) -> "Listing":
        roots = matches(runner, path)
        if len(roots) == 1 and roots[0].is_folder() and (roots[0] / DELTA_LOG).exists():
            return cls(path, "Delta", roots, [])
        named = roots[0].url == runner.locate(path).url
        entries = [entry for root in roots for entry in _walk(root, named=named)]
        if not named or entries[0].size is None:  # whoever names one file means that file
            _refuse_tables(path, roots[0], [entry.location for entry in entries])
        files = [entry for entry in entries if entry.size is not None]
        if named and any(entry.location.name == STREAM_LOG for entry in entries):
            committed = _committed(roots[0] / STREAM_LOG)
            files = [file for file in files if file.location.name in committed]
        files = _filled(files, path)
        shown = [root for root in roots if named or not _hidden(root.name)]
        return cls(path, _format([file.location for file in files], path), shown, files)

    @property
    def files(self) -> list[Location]:
        return [entry.location for entry in self.entries]

    def identity(self) -> list[tuple[str, str]]:
        """It changes whenever the table does. Every change of a Delta table is in its log."""
        files = (self.roots[0] / DELTA_LOG).children() if self.format == "Delta" else self.files
        return concurrently(lambda file: (file.url, file.stamp()), files)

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


def matches(runner: Runner, path: str) -> list[Location]:
    """Return what a path or a glob matches."""
    given = runner.locate(path)
    if not given.exists():
        if found := [match for pattern in _without_braces(path) for match in _globbed(runner.locate(pattern))]:
            return found
        raise InputError(f"{path} does not exist. Check the path (it was taken as {given}).")
    if _hidden(given.name) and not given.is_folder():
        raise InputError(f'Spark skips {path}, as its name starts with "{given.name[0]}". Rename the file.')
    return [given]


def _without_braces(pattern: str) -> list[str]:
    """Spell out a glob's alternatives, which may span folders, as in {a/x,b/y}."""
    if not (braces := re.search(r"(?<!\\)\{([^{}]*)\}", pattern)):
        return [pattern]
    choices = (pattern[: braces.start()] + choice + pattern[braces.end() :] for choice in braces[1].split(","))
    return list(dict.fromkeys(chain.from_iterable(map(_without_braces, choices))))


def _globbed(pattern: Location) -> list[Location]:
    """Expand a glob of Hadoop's syntax, a folder at a time. Hadoop's own expansion fails at any name with a colon."""
    if pattern.exists():
        return [pattern]
    folders = _globbed(pattern.parent) if pattern.parent else []
    if not re.search(r"[*?\[\\]", pattern.name):
        return [child for folder in folders if (child := folder / pattern.name).exists()]
    name = re.sub(r"\\(.)", r"[\1]", pattern.name.replace("[^", "[!"))
    return [child for folder in folders for child in folder.children() if fnmatchcase(child.name, name)]


def _committed(log: Location) -> set[str]:
    """The names of the files that a stream has committed. Each of its logs has a version, and then a line for each."""
    lines = (line for batch in log.children() if not _hidden(batch.name) for line in batch.read().splitlines()[1:])
    return {unquote(json.loads(line)["path"]).rpartition("/")[2] for line in lines}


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
    marks = list(entries)
    # A partition of a table, or a glob within it, has the table's marks above it.
    above = root.parent
    while above:
        try:
            marks += [mark for mark in (above / DELTA_LOG, above / ".hoodie") if mark.exists()]
            if above.name == "data" or root.name == "data":
                table = above.parent if above.name == "data" else above
                marks += (table / "metadata").children() if table else []
        except Exception as error:  # the user may have rights to just the input
            if not re.search(DENIED, str(error)):
                raise
        above = above.parent if "=" in above.name else None
    if logs := [mark for mark in marks if mark.name == DELTA_LOG]:
        raise InputError(
            f"{path} takes in files of the Delta table {logs[0].parent}, which may hold deleted rows. "
            "Name that table's own folder."
        )
    for name, pattern in TABLE_MARKS.items():
        if any(re.search(pattern, mark.url) for mark in marks):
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
        suffixes = [suffix for suffix in PurePosixPath(file.name.lower()).suffixes if suffix not in CODECS]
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
