"""Which column is which: what is wanted of a table, and where a text file's first lines put it."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from hybridsim_spark.core.columns import find, find_root, no_column, plain
from hybridsim_spark.core.errors import InputError

END_NAMES = (("src", "dst"), ("source", "target"), ("from", "to"), ("source", "destination"))
DELIMITERS = ("\t", ",", ";", "|")
SPACES = " "
HEAD_LINES = 200


@dataclass(frozen=True)
class Wanted:
    """The columns to read: one key for vertices or a list of ids, two for edges or pairs, and any others."""

    kind: Literal["vertices", "ids", "edges", "pairs"]
    keys: tuple[str, ...]
    others: tuple[str, ...] = ()
    rest: bool = False  # also keep all the table's columns under their own names, for a condition on its rows

    @property
    def names(self) -> tuple[str, ...]:
        return self.keys + self.others

    @property
    def key_choices(self) -> list[tuple[str, ...]]:
        """The names by which a header is known, the user's first."""
        customary = self.kind == "pairs" or self.keys == ("src", "dst")
        if self.kind == "ids":
            return [self.keys, ("id",)]
        return [self.keys, *END_NAMES] if customary else [self.keys]

    def keys_in(self, header: Sequence[str]) -> tuple[str, ...] | None:
        present = set(map(plain, header))
        return next((keys for keys in self.key_choices if set(map(plain, keys)) <= present), None)

    def find_keys(self, header: Sequence[str], table: str) -> tuple[str, ...]:
        """The keys as a table with named columns spells them. Its only columns will do for ends or ids."""
        keys = self.keys_in(header) or (("src", "dst") if self.kind == "pairs" else self.keys)
        unnamed_ends = keys == ("src", "dst") and not set(keys) & set(map(plain, header))
        if len(header) == len(keys) and (unnamed_ends or self.kind == "ids"):
            return tuple(header)
        return tuple(find(key, header, table) for key in keys)

    def used_in(self, header: Sequence[str], table: str) -> list[str]:
        """All the columns to read, as a table with named columns spells them."""
        others = [find_root(name, header, table) for name in self.others]
        return list(dict.fromkeys([*self.find_keys(header, table), *others, *self.rest_of(header)]))

    def rest_of(self, header: Sequence[str]) -> list[str]:
        """The further columns to keep. One without a name of its own cannot be referred to."""
        counts = Counter(map(plain, ["", *self.names, *header]))
        return [name for name in header if self.rest and counts[plain(name)] == 1]


@dataclass(frozen=True)
class TextLayout:
    start: int  # how many lines come before the first row
    delimiter: str
    header: list[str]  # empty if the file has none
    first_row: list[str]  # of a file without a header

    @classmethod
    def of(cls, head: list[str], file: str, wanted: Wanted) -> "TextLayout":
        """Judge by a file's first lines."""
        csv.field_size_limit(2**30)  # its default, 128 KB, would fail on a long first cell
        if found := find_header(head, wanted):
            return found
        start, delimiter = _without_header(head, file, wanted)
        rows: Iterable[list[str]] = csv.reader(head[start:], delimiter=delimiter, skipinitialspace=True)
        if delimiter in ("\t", SPACES):
            rows = (_split(line, delimiter) for line in head[start:] if not line.startswith("#"))
        return cls(start, delimiter, [], next(filter(any, ([cell.strip() for cell in row] for row in rows)), []))

    @property
    def is_edge_list(self) -> bool:
        """Whether it has comments, and no quoted delimiters or line breaks."""
        return self.delimiter == SPACES or (self.delimiter == "\t" and not self.header)

    def places(self, file: str, wanted: Wanted) -> dict[str, int]:
        """The position of each column to read."""
        if not self.header:
            return {name: place for place, name in enumerate(wanted.names)}
        keys = wanted.keys_in(self.header) or wanted.keys
        others = [*wanted.others, *wanted.rest_of(self.header)]
        spellings = zip([*wanted.keys, *others], [*keys, *others], strict=True)
        return {name: self.header.index(find(spelling, self.header, file)) for name, spelling in spellings}


def find_header(head: list[str], wanted: Wanted) -> TextLayout | None:
    """The header is the first line that holds the key columns' names. Any lines above it are a title."""
    for index, line in enumerate(head):
        if line.startswith("#") and wanted.kind != "vertices":
            continue
        splits = [(delimiter, _split(line, delimiter)) for delimiter in (",", *DELIMITERS)]
        if fitting := [(delimiter, cells) for delimiter, cells in splits if wanted.keys_in(cells)]:
            delimiter, cells = max(fitting, key=lambda split: len(split[1]))
            rows = csv.reader(head[index:], delimiter=delimiter, skipinitialspace=True)  # a name may span lines
            cells = [cell.strip() for cell in next(rows)]
            return TextLayout(index + rows.line_num, delimiter, cells, [])
        if len(wanted.keys) == 2 and wanted.keys_in(_split(line, SPACES)[:2]):
            return TextLayout(index + 1, SPACES, _split(line, SPACES), [])
    return None


def _without_header(head: list[str], file: str, wanted: Wanted) -> tuple[int, str]:
    """Return the lines to skip, and the delimiter that gives every line the same number of fields."""
    lines = [line for line in head if line.strip() and not line.startswith("#")]
    if wanted.kind == "vertices" or (wanted.kind == "edges" and wanted.keys != ("src", "dst")):
        widest = max((_split(line, delimiter) for line in lines[:5] for delimiter in DELIMITERS), key=len, default=[])
        missing = next((key for key in wanted.keys if plain(key) not in map(plain, widest)), wanted.keys[0])
        raise InputError(no_column(missing, widest, file))
    if wanted.kind == "ids":
        if any(len(_split(line, delimiter)) > 1 for line in lines[:1] for delimiter in DELIMITERS):
            raise InputError(
                f'{file} has several columns, and none is named "{wanted.keys[0]}". Name one so, or keep only the ids.'
            )
        return next((index for index, line in enumerate(head) if not line.startswith("# ")), len(head)), ","
    widths = {delimiter: [len(_split(line, delimiter)) for line in lines] or [2] for delimiter in (*DELIMITERS, SPACES)}
    delimiter = max(widths, key=lambda mark: (widths[mark][0] > 1) * (1 + (len(set(widths[mark])) == 1)))
    comments = (line.startswith("# ") or (line.startswith("#") and delimiter not in line) for line in head)
    return next((index for index, comment in enumerate(comments) if not comment), len(head)), delimiter


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        return [cell.strip('"') for cell in line.split()]
    with suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    return []
