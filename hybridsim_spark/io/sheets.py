"""A workbook's sheet as CSV. Calamine gives the values, and the workbook's XML what Calamine leaves out."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from hybridsim_spark.core.columns import plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.records import HEAD_LINES, Wanted

EXACT_BELOW = 2**53  # a sheet's numbers are floats

Place = tuple[int, int]  # a row and a column, from 0
Merge = tuple[Place, Place]  # its first and last cell


def as_csv(path: Path, title: str, wanted: Wanted) -> str:
    """Take the workbook's only sheet, or the only one with the wanted keys."""
    parts = []
    if is_zipfile(path):
        with ZipFile(path) as archive:
            parts = archive.namelist()
    try:
        with path.open("rb") as file:
            book, merged = CalamineWorkbook.from_filelike(file), "content.xml" not in parts
            own = [book.get_sheet_by_name(name, load_merged_cells=merged) for name in book.sheet_names]
        sheets = [_Sheet.of(sheet, title, wanted) for sheet in own if sheet.height]
        chosen = [sheet for sheet in sheets if sheet.header is not None] or sheets
        if len(chosen) > 1:
            raise InputError(
                f"{title} has the sheets {', '.join(sheet.source.name for sheet in sheets)}, and not just one of them "
                f"has {' and '.join(wanted.keys)}. Save the right one as a file of its own."
            )
        if not chosen:
            return ""
        source = chosen[0].source
        if "content.xml" in parts:
            return chosen[0].as_csv(*_in_ods(path, source.name))
        unsaved = list(_unsaved_in_xlsx(path, source.name)) if "xl/workbook.xml" in parts else []
        return chosen[0].as_csv(source.merged_cell_ranges, unsaved)
    except (CalamineError, ElementTree.ParseError) as error:
        raise InputError(f"{title} cannot be read as a spreadsheet ({error}). Save it again, or as CSV.") from None


@dataclass(frozen=True)
class _Sheet:
    source: CalamineSheet
    title: str
    wanted: Wanted
    rows: list[list[Any]]  # from A1
    header: int | None

    @classmethod
    def of(cls, source: CalamineSheet, title: str, wanted: Wanted) -> "_Sheet":
        rows: list[Any] = source.to_python(skip_empty_area=False, preserve_errors=True)
        headers = (at for at, row in enumerate(rows[:HEAD_LINES]) if wanted.keys_in(list(map(str, row))))
        return cls(source, title, wanted, rows, next(headers, None))

    def as_csv(self, merges: list[Merge], unsaved: list[Place]) -> str:
        """`unsaved` are the formulas with no value. A faulty cell matters only in a column that is read."""
        top, left = self.source.start or (0, 0)
        first, (keys, used) = top if self.header is None else self.header + 1, self._columns(left)
        for row, column in unsaved:
            if row >= first and (column in used or self.header is None):
                remedy = "Open the workbook in a spreadsheet program and save it, or write values in place of formulas"
                raise self._fault(row, column, f"is a formula with no saved value. {remedy}")
        for merge in merges:
            self._fill(merge, first)
        for row, column in product(range(first, len(self.rows)), used):
            cell = self.rows[row][column]
            if isinstance(cell, CellError):
                raise self._fault(row, column, f"holds the error {cell.value}. Correct it, or empty it")
            if column in keys and isinstance(cell, float) and abs(cell) >= EXACT_BELOW:
                lost = "too long a number for a sheet to keep its last digits"
                raise self._fault(row, column, f"holds the id {cell}, {lost}. Enter the ids again, as text")
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_written, row[left:]) for row in self.rows[top:])
        return text.getvalue()

    def _columns(self, left: int) -> tuple[list[int], list[int]]:
        """Those of the keys, and all that are read."""
        if self.header is None:
            used = list(range(left, len(self.rows[0])))
            return used[: len(self.wanted.keys)], used
        header = [str(_written(cell)) for cell in self.rows[self.header]]
        keys = self.wanted.keys_in(header) or ()
        read = *keys, *self.wanted.others, *self.wanted.rest_of(header)
        keyed, named = (set(map(plain, names)) for names in (keys, read))
        used = [at for at, name in enumerate(header) if plain(name) in named]
        return [at for at in used if plain(header[at]) in keyed], used

    def _fill(self, merge: Merge, first: int) -> None:
        """A sheet keeps a merged value in its first cell alone. That will do for a title."""
        (top, left), (bottom, right) = merge
        if top < first <= bottom:
            raise self._fault(top, left, "is merged with the row below the header. Make the header one row")
        if first <= top < len(self.rows) and left < len(self.rows[0]):
            value = self.rows[top][left]
            for row in self.rows[top : bottom + 1]:
                cells = row[left : right + 1]
                if any(cell not in ("", value) for cell in cells):
                    raise self._fault(top, left, "is merged over a cell with another value. Unmerge it, and fill each")
                row[left : right + 1] = [value] * len(cells)

    def _fault(self, row: int, column: int, fault: str) -> InputError:
        header = [] if self.header is None else self.rows[self.header]
        name = f' (the column "{header[column]}")' if column < len(header) else ""
        cell = f"{self.source.name}!{_letters(column)}{row + 1}"
        return InputError(f"In {self.title}, the cell {cell}{name} {fault}.")


def _written(cell: Any) -> Any:
    """A sheet keeps the id 7 as 7.0. A larger number, spelled out, would have digits that nobody entered."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < EXACT_BELOW:
        return int(cell)
    return cell.value if isinstance(cell, CellError) else cell


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    """By their names without a namespace."""
    return {name.rpartition("}")[2]: value for name, value in element.items()}


def _unsaved_in_xlsx(path: Path, name: str) -> Iterator[Place]:
    with ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        id = next(_attributes(sheet)["id"] for sheet in book.iterfind("*/{*}sheet") if sheet.get("name") == name)
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == id)
        xml = archive.read("xl/" + target.removeprefix("/").removeprefix("xl/"))
    if not re.search(rb"[<:]f[ />]", xml):
        return
    # XlsxWriter saves 0 for every formula, and asks for all to be calculated on opening.
    uncalculated = any(own.get("fullCalcOnLoad") in ("1", "true") for own in book.iterfind("{*}calcPr"))
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element.iterfind("{*}c"):
                letters = cell.get("r", "").rstrip("0123456789")
                column = sum((ord(a) - 64) * 26**i for i, a in enumerate(letters[::-1])) - 1 if letters else column + 1
                value = cell.findtext("{*}v")
                empty = not value and cell.get("t") not in ("str", "inlineStr")
                if cell.find("{*}f") is not None and (empty or (uncalculated and value == "0")):
                    yield row, column
            element.clear()


def _in_ods(path: Path, name: str) -> tuple[list[Merge], list[Place]]:
    """The merged cells, and the formulas with no value."""
    with ZipFile(path) as archive:
        xml = archive.read("content.xml")
    merges: list[Merge] = []
    unsaved: list[Place] = []
    if not re.search(rb"-spanned=|:formula=", xml):
        return merges, unsaved
    tables, row = ElementTree.fromstring(xml).iterfind(".//{*}table"), 0
    for element in next(own for own in tables if _attributes(own).get("name") == name).iterfind(".//{*}table-row"):
        column, rows = 0, range(row, row + int(_attributes(element).get("number-rows-repeated", 1)))
        for cell in element:
            given = _attributes(cell)
            down, across = (max(0, int(given.get(f"number-{side}-spanned", 1)) - 1) for side in ("rows", "columns"))
            if down or across:
                merges += [((at, column), (at + down, column + across)) for at in rows]
            if "formula" in given and "value-type" not in given and not len(cell):
                unsaved.append((row, column))
            column += int(given.get("number-columns-repeated", 1))
        row = rows.stop
    return merges, unsaved
