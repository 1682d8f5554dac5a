"""Which column is which: what is wanted of a table, and where a text file's first lines put it."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from hybridsim_spark.core.columns import find, find_root, no_column, plain
from hybridsim_spark.core.errors import InputError

log = logging.getLogger(__name__)

END_NAMES = (("src", "dst"), ("source", "target"), ("from", "to"), ("source", "destination"))
DELIMITERS = ("\t", ",", ";", "|")
SPACES = " "
HEAD_LINES = 200
MARKS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N", "<NA>", "NaT")  # for missing
ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_0__|\.\.\.1")  # as pandas and R name that column
WORD = re.compile(r"[^\W\d_]")
NAME = re.compile(r"[^\W\d_]|^[01]?$")  # pandas calls columns without names 0 and 1

Known = Callable[[frozenset[str]], set[str]]  # which of some words are vertices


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
        named = tuple(name for name in header if not ROW_NUMBERS.fullmatch(name))
        if len(named) == len(keys) and (unnamed_ends or self.kind == "ids"):
            return named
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
    width: int
    title: int = 0  # how many lines come before the header

    @classmethod
    def of(cls, head: list[str], file: str, wanted: Wanted, known: Known | None) -> "TextLayout":
        """Judge by a file's first lines."""
        csv.field_size_limit(2**30)  # its default, 128 KB, would fail on a long first cell
        if (found := find_header(head, wanted)) and _is_header(found, head, file, wanted, known):
            return found
        start, delimiter = _without_header(head, file, wanted)
        lines: Iterable[list[str]] = csv.reader(head[start:], delimiter=delimiter, skipinitialspace=True)
        if delimiter in ("\t", SPACES):
            lines = (_split(line, delimiter) for line in head[start:] if not line.startswith("#"))
        rows = list(filter(any, ([cell.strip() for cell in row] for row in lines))) or [[]]
        first, ends = rows[0], len(wanted.keys)
        words = frozenset(filter(WORD.search, first[:2]))
        numbered = len(first) > ends and ROW_NUMBERS.fullmatch(first[0]) and all(map(NAME.search, first[1:]))
        if numbered or (len(words) == ends == 2 and known and not known(words)):
            keys = " and ".join(f'"{key}"' for key in wanted.find_keys(first, file))
            log.warning("The first row of %s is taken as a header, with the ids in %s.", file, keys)
            return cls(start, delimiter, first, len(first))
        if wanted.kind == "ids" and len(first) > 1:
            raise InputError(no_column(wanted.keys[0], first, file))
        counts_up = any(all(row[:1] == [str(n)] for n, row in enumerate(rows, base)) for base in (0, 1))
        if counts_up and len(rows) > 2 and len(first) > len(wanted.names) and delimiter != SPACES:
            raise InputError(f"{file} has no header, and its first column may be row numbers. Add a header.")
        return cls(start, delimiter, [], max(len(first), len(wanted.names)))

    @property
    def is_edge_list(self) -> bool:
        """Whether it has comments, and no quoted delimiters or line breaks."""
        return self.delimiter == SPACES or (self.delimiter == "\t" and not self.header)

    def places(self, file: str, wanted: Wanted) -> dict[str, int]:
        """The position of each column to read."""
        if not self.header:
            return {name: place for place, name in enumerate(wanted.names)}
        keys = wanted.find_keys(self.header, file)
        others = [*wanted.others, *wanted.rest_of(self.header)]
        spellings = zip([*wanted.keys, *others], [*keys, *others], strict=True)
        return {name: self.header.index(find(spelling, self.header, file)) for name, spelling in spellings}

    def quoting(self, head: list[str]) -> dict[int, str]:
        """The columns with needless quotes, as R writes texts: "TEXT" if numbers have none, and else "QUOTED"."""
        needless = re.compile(rf'"[^"\n{self.delimiter}]+"').fullmatch
        text = re.sub(r'("[^"]*")+', lambda cell: '"' if needless(cell[0]) else "", "".join(head[self.title :]))
        rows = [cells for line in text.split("\n") if len(cells := line.split(self.delimiter)) == self.width]
        numbers, found = any(cell[:1].isdigit() for row in rows for cell in row), {}
        for place, column in enumerate(zip(*rows, strict=True)):
            forms = {cell.strip() for cell in column[bool(self.header) :]}
            if '"' in {column[0], *forms} and forms <= {'"', *MARKS}:
                found[place] = "TEXT" if numbers and '"' in forms else "QUOTED"
        return found


def find_header(head: list[str], wanted: Wanted) -> TextLayout | None:
    """The header is the first line that holds the key columns' names. `_is_header` may yet find it to be a row."""
    for index, line in enumerate(head):
        if line.startswith("#") and wanted.kind != "vertices":
            continue
        splits = [(delimiter, _split(line, delimiter)) for delimiter in (",", *DELIMITERS)]
        if fitting := [(delimiter, cells) for delimiter, cells in splits if wanted.keys_in(cells)]:
            delimiter, cells = max(fitting, key=lambda split: len(split[1]))
            rows = csv.reader(head[index:], delimiter=delimiter, skipinitialspace=True)  # a name may span lines
            cells = [cell.strip() for cell in next(rows)]
            return TextLayout(index + rows.line_num, delimiter, cells, len(cells), index)
        if len(wanted.keys) == 2 and wanted.keys_in((cells := _split(line, SPACES))[:2]):
            return TextLayout(index + 1, SPACES, cells, len(cells), index)
    return None


def _is_header(found: TextLayout, head: list[str], file: str, wanted: Wanted, known: Known | None) -> bool:
    """The lines above a header are dropped as a title, so none of them may look like a row."""
    names = frozenset(name for name in found.header if plain(name) in map(plain, wanted.keys_in(found.header) or ()))
    above = head[: found.title][-1 if wanted.kind == "vertices" else 0 :]
    rows = [_split(line, found.delimiter) for line in above if not line.startswith("#")]
    rows = [row for row in rows if len(row) == found.width and (all(row[:2]) or row.count("") < len(row) / 2)]
    if rows and known and not known(frozenset().union(*rows)):  # words that are no vertices are a title
        rows = [row for row in rows if not any(map(WORD.search, row[:2]))]
    in_doubt = rows or set(map(plain, names)) != set(map(plain, wanted.keys))
    is_row = bool(in_doubt and known and known(names) == names)
    if is_row != bool(rows):
        cause = f"but {rows[0]} above it looks like a row" if rows else "or a row, as these are vertices"
        raise InputError(
            f"{file}, line {found.title + 1}, could be the header with {' and '.join(sorted(names))}, {cause}. "
            f"Make the first line a header that names {' and '.join(wanted.keys)}."
        )
    return not is_row


def _without_header(head: list[str], file: str, wanted: Wanted) -> tuple[int, str]:
    """Return the lines to skip, and the delimiter that gives every line the same number of fields."""
    lines = [line for line in head if line.strip() and not line.startswith("#")]
    if wanted.kind == "vertices" or (wanted.kind == "edges" and wanted.keys != ("src", "dst")):
        widest = max((_split(line, delimiter) for line in lines[:5] for delimiter in DELIMITERS), key=len, default=[])
        missing = next((key for key in wanted.keys if plain(key) not in map(plain, widest)), wanted.keys[0])
        raise InputError(no_column(missing, widest, file))
    if wanted.kind == "ids":
        mark = next((mark for line in lines[:1] for mark in DELIMITERS if len(_split(line, mark)) > 1), ",")
        return next((index for index, line in enumerate(head) if not line.startswith("# ")), len(head)), mark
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
