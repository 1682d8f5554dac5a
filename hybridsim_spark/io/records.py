"""Parsing one text file into cells. This runs on the executors.

Spark's own CSV reader cannot serve: it lets short rows, unclosed quotes and invalid bytes through.
"""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from hybridsim_spark.columns import END_NAMES, find, find_ends, no_column, plain
from hybridsim_spark.errors import InputError

DELIMITERS = ("\t", ",", ";", "|")
SPACES = " "
HEAD_LINES = 200
TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
MOST_CELL_CHARACTERS = 64 * 2**20


@dataclass(frozen=True)
class Wanted:
    """The columns to read: one key for vertices or a list of ids, two for edges or pairs, and any others."""

    kind: Literal["vertices", "ids", "edges", "pairs"]
    keys: tuple[str, ...]
    others: tuple[str, ...] = ()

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


class Record(NamedTuple):
    cells: list[Any]  # one for each wanted column; None where empty
    # On a file's first record: its delimiter or "json", and its column names or, with no header, its cells.
    note: dict[str, Any] | None = None


def delimited(lines: Iterable[str], file: str, wanted: Wanted) -> Iterator[Record]:
    numbered = enumerate(lines, 1)
    head = list(islice(numbered, HEAD_LINES))
    if not any(line.strip() for _, line in head):
        return
    start, delimiter, header = _find_header(head, wanted) or _without_header(head, file, wanted)
    listing = delimiter == SPACES or (delimiter == "\t" and not header)
    rest = chain(head[start:], numbered)
    rows = _listed(rest, delimiter) if listing else _quoted(rest, delimiter, file)
    if header:
        header = next(rows)[2]
        keys = wanted.keys_in(header) or wanted.keys
        places = [header.index(find(name, header, file)) for name in (*keys, *wanted.others)]
    else:
        places = list(range(len(wanted.names)))

    width, last = len(header), []
    note: dict[str, Any] = {"delimiter": delimiter, "file": file}
    for number, line, cells in rows:
        if not any(cells) or cells == header:
            continue
        if not width:
            width, note["headless"] = max(len(cells), len(places)), cells[:20]
        if len(cells) != width:
            raise InputError(
                f"{file}, line {number}, has {len(cells)} fields where {width} are expected: {_shown(line)}. "
                "Correct the row, and put quotes round any field that holds the delimiter."
            )
        yield Record([cells[place] or None for place in places], note or None)
        note, last = {}, cells
    if wanted.kind == "vertices" and last and not all(last) and TOTAL.fullmatch(last[places[0]]):
        raise InputError(
            f'The last row of {file}, "{last[places[0]]}", looks like a spreadsheet\'s total. '
            "Remove it or, if it is a vertex, move it up."
        )


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        return [_unquoted(cell) for cell in line.split()]
    with suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    return []


def _find_header(head: list[tuple[int, str]], wanted: Wanted) -> tuple[int, str, list[str]] | None:
    """The header is the first line that holds the key columns' names. Any lines above it are a title."""
    for index, (_, line) in enumerate(head):
        if line.startswith("#") and wanted.kind != "vertices":
            continue
        splits = [(delimiter, _split(line, delimiter)) for delimiter in (",", *DELIMITERS)]
        fitting = [(delimiter, cells) for delimiter, cells in splits if wanted.keys_in(cells)]
        if fitting:
            return index, *max(fitting, key=lambda split: len(split[1]))
        if len(wanted.keys) == 2 and wanted.keys_in(_split(line, SPACES)[:2]):
            return index, SPACES, _split(line, SPACES)
    return None


def _without_header(head: list[tuple[int, str]], file: str, wanted: Wanted) -> tuple[int, str, list[str]]:
    """Choose the delimiter that gives every line the same number of fields."""
    lines = [line for _, line in head if line.strip() and not line.startswith("#")]
    if wanted.kind == "vertices" or (wanted.kind == "edges" and wanted.keys != ("src", "dst")):
        widest = max((_split(line, delimiter) for line in lines[:5] for delimiter in DELIMITERS), key=len, default=[])
        missing = next((key for key in wanted.keys if plain(key) not in map(plain, widest)), wanted.keys[0])
        hint = " The file holds zero bytes: set --encoding, perhaps to utf-16." if "\0" in head[0][1] else ""
        raise InputError(no_column(missing, [_shown(cell) for cell in widest] if hint else widest, file) + hint)
    if wanted.kind == "ids":
        if any(len(_split(line, delimiter)) > 1 for line in lines[:1] for delimiter in DELIMITERS):
            raise InputError(
                f'{file} has several columns, and none is named "{wanted.keys[0]}". Name one so, or keep only the ids.'
            )
        return (
            next((index for index, (_, line) in enumerate(head) if not line.startswith("# ")), len(head)),
            ",",
            [],
        )
    widths = {delimiter: [len(_split(line, delimiter)) for line in lines] or [2] for delimiter in (*DELIMITERS, SPACES)}
    delimiter = max(widths, key=lambda mark: (widths[mark][0] > 1) * (1 + (len(set(widths[mark])) == 1)))
    if delimiter in ("\t", SPACES):
        return 0, delimiter, []
    comments = (line.startswith("# ") or (line.startswith("#") and delimiter not in line) for _, line in head)
    return next((index for index, comment in enumerate(comments) if not comment), len(head)), delimiter, []


def _listed(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, str, list[str]]]:
    """Rows of an edge list, which has comments and no line breaks in fields."""
    for number, line in lines:
        if not line.startswith("#"):
            yield (
                number,
                line,
                [_unquoted(cell.strip()) for cell in line.split(None if delimiter == SPACES else delimiter)],
            )


def _quoted(lines: Iterable[tuple[int, str]], delimiter: str, file: str) -> Iterator[tuple[int, str, list[str]]]:
    """Rows of CSV, each with the line that it starts on."""
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        for numbered in lines:
            taken.append(numbered)
            yield numbered[1]

    csv.field_size_limit(MOST_CELL_CHARACTERS)
    try:
        for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True):
            yield *taken[0], [cell.strip() for cell in cells]
            taken.clear()
    except csv.Error as error:
        raise InputError(
            f"{file}, line {taken[0][0]}, has an unclosed or stray quote, or a field over the limit ({error}): "
            f'{_shown(taken[0][1])}. Close the quote, and write a quote inside quotes as "".'
        ) from None


def _unquoted(cell: str) -> str:
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _shown(line: str) -> str:
    return repr(line.strip()[:200])


def json_lines(lines: Iterable[str], file: str, wanted: Wanted) -> Iterator[Record]:
    """A key that a line lacks is null there."""
    keys, seen = None, set[str]()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line, object_pairs_hook=_without_repeats)
            values = {plain(name): value for name, value in row.items()}
        except (ValueError, AttributeError, RecursionError) as error:
            reason = "it is no object" if isinstance(error, AttributeError) else error
            raise InputError(
                f"{file}, line {number}, is malformed ({reason}): {_shown(line)}. Put one JSON object on each line."
            ) from None
        if keys is None:
            keys = wanted.keys_in(list(row))
        if keys is None and len(wanted.keys) == len(row) and wanted.kind != "vertices":
            keys = tuple(row) if len(row) == 1 else find_ends(wanted.keys[0], wanted.keys[1], list(row), file)
        fresh, seen = row.keys() - seen, seen | row.keys() if len(seen) < 1000 else seen
        found = {"delimiter": "json", "file": file, "names": [*row, *(wanted.keys if keys else ())]}
        yield Record(
            [values.get(plain(name)) for name in (*(keys or wanted.keys), *wanted.others)],
            found if fresh and len(seen) < 1000 else None,
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(row := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return row
