"""The one place where a column of a text file gets its type. The patterns are RE2's, for DuckDB."""

import ast
import csv
import json
import re
import warnings
from contextlib import suppress
from typing import Any, Literal, NoReturn

import duckdb

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.records import MARKS


def _number(point: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(([{group}]|{_GROUP})\d{{3}})+"
    return rf"[-+−]?((({grouped}|\d+)([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|inf(inity)?)"


def _series(item: str) -> str:
    """Items with one kind of separator between them."""
    return rf"\s*{item}((\s*,\s*{item})*|(\s*;\s*{item})*|(\s*\|\s*{item})*|(\s+{item})*)\s*"


MARKS_SQL = "('" + "', '".join(MARKS) + "')"
_GROUP = "[ '’\u00a0\u202f]"
_POINT, _COMMA = _number(".", ","), _number(",", ".")
_DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# Meant as a number or a date, but not in a form that can be read safely.
_UNCLEAR = (
    r"[-+(]?[$€£] ?-?[\d.,]+\)?|[-+]?[\d.,]+ ?[%$€£]|\([\d.,]+\)|[\d.,]+-"
    rf"|(\d{{1,4}}[-/.]\d\d?[-/.]|\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )\d{{2,4}}( [\d:]+)?"
)
_INTEGER = r"[-+]?(0|[1-9]\d{0,17})"  # with more digits or a leading zero, it is a code
_DOUBLE = rf"{_INTEGER}(e[-+]\d+)?|[-+]?((0|[1-9]\d*)\.\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?"
_PLAIN = {"bigint": r"[-+]?(0|[1-9]\d*)", "double": _DOUBLE, "boolean": "true|false"}
_INTEGERS = _series(rf"({_INTEGER}|null|none)")
_FLOATS = _series(rf"({_INTEGER}|[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+|nan|inf(inity)?)|null|none)")
# What NumPy, PyTorch, R, Scala, Julia and SQL print round a vector or its numbers.
_CALL = r"(array|tensor|c|list|vector|densevector|arrayseq|wrappedarray|float\d\d|np\.\w+)"
_CALLED = rf"^[(\[]?{_CALL}[(\[]"
_WRAPPING = rf",\s*(dtype|device|grad_fn)=[^)]*|{_CALL}?[(\[]|[)\]{{}}<>]"
# Several decimals and no words: a vector, though in no form that is known.
_SIGNS = r"([^\pL]|e)*"
_DECIMALS = rf"([\w.]+[(\[{{])?{_SIGNS}\d[.,]\d{_SIGNS}[\s;|,:/]{_SIGNS}\d[.,]\d{_SIGNS}"
# Every cell that is more than text starts so.
_NOT_PROSE = rf"^([-+−\d.,$€£(\[{{<]|(inf|nan|null|none)\b|infinity|{_MONTH} \d|[\w.]+[(\[{{])"

_POSTGRES_ITEM = r'(?:"(?:[^"\\]|\\.)*"|[^\s"\',{}]+(?:\'[^\s",{}]*)*)'
_POSTGRES_ARRAY = re.compile(rf"\{{{_POSTGRES_ITEM}(?:,{_POSTGRES_ITEM})*\}}")
_BARE_NUMBERS = re.compile(r"\[[-+\d.e\s,;]*\d[-+\d.e\s,;]*\]|\[.*\b(nan|inf)\b.*\]", re.IGNORECASE | re.DOTALL)
_OR_CODES = "or, if these are codes or tags, use the option categorical_columns or separator"
_TYPES = {"map": "map(varchar, double)", "texts": "varchar[]", "floats": "double[]", "integers": "bigint[]"}

# What a column is for. A "value" is compared, shown or a label; "codes" are content whose digits are no numbers.
Role = Literal["id", "value", "condition", "content", "codes", "amount"]


class TextColumn:
    """One text column of the DuckDB table `cells`. The methods return SQL for its values."""

    def __init__(self, db: duckdb.DuckDBPyConnection, column: str, title: str, file: str) -> None:
        self.db, self.column, self.place = db, column, f'In the column "{title}" of {file}'
        self.value = f"if(strlen({column}) < 5 and lower({column}) in {MARKS_SQL.lower()}, null, {column})"
        self.answers: list[bool] = []  # to each question of whether some cell is so
        self.warnings: list[str] = []

    def typed(self, role: Role, written: set[str]) -> str:
        """`written` has the JSON types of the cells or, for CSV, the delimiter and the column's `quoting`."""
        if role == "id":
            integers = written <= {"BIGINT", "UBIGINT"} and self._plain() == "bigint"
            return f"{self.column}::bigint" if integers else self.column
        if written == {"VARCHAR"}:  # JSON has no other way to write a date
            return (role == "content" and self._dates()) or self.column
        kind, is_content = role != "codes" and self._plain(), role in ("content", "codes", "amount")
        if kind and role != "amount" and ("TEXT" in written or (kind == "double" and self._versions(role))):
            return self.value if "BARE" in written else self.column
        if kind and not (is_content and kind == "double" and ";" in written):  # where 1.234 may be 1234
            return f"{self.value}::{kind}"
        found = is_content and self._content(role == "codes", ";" in written)
        return found or self._text(warn=role != "condition" and "BARE" in written)

    def _plain(self) -> str | None:
        """The type that every cell has, as programs write it."""
        fits = (kind for kind, pattern in _PLAIN.items() if self._all(pattern, f"try_cast({self.value} as {kind})"))
        return next(fits, None)

    def _versions(self, role: Role) -> bool:
        """No program writes the number 3.10 beside 3.9. People do, and a measure has to know which is meant."""
        padded = self._all(r"\d+(\.\d{1,3})?") and self._example(self._is(r"\d+\.[1-9]\d?0"))
        if (found := bool(padded and self._example(self._is(r"\d+\.\d")))) and role == "content":
            self._refuse(str(padded), f"could be a version or a number. Give numbers equally many decimals {_OR_CODES}")
        return found

    def _text(self, *, warn: bool) -> str:
        """Beside words, a mark such as NA may be a word too."""
        if self._all(rf"[-+\d.,:/ ]+|{_DATE}"):
            return self.value
        text = f"nullif({self.column}, '\\N')"
        marks = self.db.sql(f"select {text} from cells where {self.value} is null and {text} != '' limit 1")
        for (mark,) in marks.fetchall() if warn else ():
            self.warnings.append(
                f'{self.place}, "{mark}" is read as text. If it means missing, leave those cells empty.'
            )
        return text

    def _content(self, codes: bool, semicolons: bool) -> str | None:
        """Lists, maps, dates and formatted numbers. Go by what most cells hold, and refuse one that does not fit."""
        bracketed = f"{self.value}[1] || {self.value}[-1] in ('[]', '{{}}')"
        filled, special = self._counts("true", f"regexp_matches({self.value}, {_quoted(_NOT_PROSE)}, 'i')")
        if special <= filled / 2:
            return None
        if self._counts(bracketed)[0] > filled / 2 and (lists := self._lists(filled)):
            return lists
        if codes or self._all(r"\d+") or self._example(self._is(r"[-+]?0\d+([.,]\d+)?")):
            return None
        scalar, vector = self._is(f"{_POINT}|{_COMMA}|{_DATE}|{_UNCLEAR}"), self._is(_FLOATS, self._bare)
        if self._example(f"not {scalar}") and not self._example(f"not {vector}"):
            return self._numbers_in_lists()
        scalars, vectors = self._counts(scalar, f"{self._is(_DECIMALS)} or {vector}")
        if scalars > filled / 2:
            return self._dates() or self._formatted_numbers(semicolons)
        if vectors > filled / 2:
            reason = "cannot be read as a list of numbers, which most cells seem to be. Write each as [0.1, 0.2]"
            self._refuse(self._example(f"not {vector}"), f"{reason} {_OR_CODES}")
        return None

    @property
    def _bare(self) -> str:
        """The cell without the brackets round one flat list."""
        value = self.value
        called = f"regexp_matches({value}, {_quoted(_CALLED)}, 'i')"
        return f"""case
            when {called} and not contains({value}, '], [') then regexp_replace({value}, {_quoted(_WRAPPING)}, '', 'gi')
            when {value}[1] || {value}[-1] in ('[]', '{{}}', '()', '<>') then {value}[2:-2]
            else {value} end"""

    def _numbers_in_lists(self) -> str:
        kind = "floats" if self._example(f"not {self._is(f'{_INTEGERS}|', 'trim(' + self._bare + ')')}") else "integers"
        spaced = r"regexp_replace(trim(bare, ' ' || chr(10)), '\s*[;|]\s*|\s+', ',', 'g')"
        commas = f"if(contains(bare, ','), bare, {spaced})"
        text = f"'[' || replace(lower({commas}), 'none', 'null') || ']'"
        return f"list_transform([{self._bare}], lambda bare: ({text})::{_TYPES[kind]})[1]"

    def _lists(self, filled: int) -> str | None:
        """For a column of cells in brackets. None if they are prose all the same, as is [citation needed]."""
        if not self._example(f"not {self._is(f'{_FLOATS}|', 'trim(' + self._bare + ')')}"):
            return self._numbers_in_lists()
        column, value = self.column, self.value
        self.db.create_function(f"{column}_nested", lambda cell: list(nested(cell)), ["varchar"], "varchar[]")
        self.db.execute(
            f"""create table {column}_forms as select cell, case
                when json_valid(cell) and try(json_structure(cell)) = '["VARCHAR"]' then ['texts', cell]
                else {column}_nested(cell) end as form
            from (select distinct {value} as cell from cells) where cell is not null"""
        )
        self.db.execute(f"alter table cells add column {column}_form varchar[]")
        self.db.execute(f"update cells set {column}_form = form from {column}_forms where cell = {column}")
        kind = f"{column}_form[1]"
        if self._counts(f"{kind} is not null")[0] <= filled / 2:
            return None
        if broken := self._example(f"coalesce({kind}, 'broken') = 'broken'"):
            self._refuse(broken, 'is no list of numbers or texts like its other cells. Write [0.1, 0.2] or ["a", "b"]')
        found = self.db.execute(f"select distinct {kind} from cells where {value} != '{{}}'").fetchall()
        kinds = {row[0] for row in found}
        if "map" in kinds and len(kinds) > 1:
            self._refuse("{...}", "stands among lists. Use only lists, or only maps")
        chosen = next(kind for kind in _TYPES if kind in kinds)
        text = f"{column}_form[2]" if chosen == "map" else f"if({column} = '{{}}', '[]', {column}_form[2])"
        return f"({text})::json::{_TYPES[chosen]}"

    def _dates(self) -> str | None:
        with_seconds = rf"regexp_replace({self.value}, '([ T]\d\d:\d\d)(Z|[+-]|$)', '\1:00\2')"
        moment = f"try_cast({with_seconds} as timestamptz)"
        self.db.execute("set timezone = 'UTC'")
        return moment if self._all(_DATE, moment) else None

    def _formatted_numbers(self, semicolons: bool) -> str:
        value, point, comma = self.value, self._is(_POINT), self._is(_COMMA)
        not_point, not_comma = self._example(f"not {point}"), self._example(f"not {comma}")
        if not_point and not_comma:
            neither = self._example(f"not {point} and not {comma} and try_cast({value} as date) is null")
            reason = "cannot be read like its other numbers or dates. Write numbers as 1234.5 and dates as 2030-12-31"
            self._refuse(neither or not_point, f"{reason}, {_OR_CODES}")
        marks = "[.,]" if semicolons else ","
        if not not_point and not not_comma and (unclear := self._example(f"regexp_matches({value}, '{marks}')")):
            self._refuse(unclear, "could have a decimal mark or a thousands mark. Write numbers as 1234 or 1.2340")
        mark, group = (",", ".") if not_point else (".", ",")
        return f"translate(regexp_replace({value}, {_quoted(f'[{group}]|{_GROUP}')}, '', 'g'), '{mark}−', '.-')::double"

    def _is(self, pattern: str, text: str | None = None) -> str:
        return f"regexp_full_match({text or self.value}, {_quoted(pattern)}, 'is')"

    def _all(self, pattern: str, converted: str = "true") -> bool:
        """Whether some cells are filled, and each of them matches and can be converted."""
        return bool(self._example("true")) and not self._example(f"not {self._is(pattern)} or {converted} is null")

    def _counts(self, *conditions: str) -> tuple[int, ...]:
        """How many filled cells meet each condition."""
        counts = ", ".join(f"count(*) filter ({condition})" for condition in conditions)
        return self.db.execute(f"select {counts} from cells where {self.value} is not null").fetchall()[0]

    def _example(self, condition: str) -> str | None:
        """The first filled cell that meets a condition."""
        query = f"select {self.column} from cells where {self.value} is not null and ({condition}) limit 1"
        found = next((row[0][:60] for row in self.db.execute(query).fetchall()), None)
        self.answers.append(found is not None)
        return found

    def _refuse(self, cell: str | None, reason: str) -> NoReturn:
        raise InputError(f"{self.place}, {cell!r} {reason}.")


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def nested(cell: str) -> tuple[str, str] | tuple[None, None]:
    """If a cell holds a list or a map, as JSON, Python, NumPy or PostgreSQL print them, return its kind and JSON."""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None, None
    value = _literal(cell)
    if isinstance(value, dict) and all(isinstance(item, int | float | None) for item in value.values()):
        return "map", json.dumps({str(key): item for key, item in value.items()})
    if isinstance(value, list | set):
        kinds = {type(item) for item in value} - {type(None)}
        whole = kinds <= {int} and all(abs(item or 0) < 2**63 for item in value)
        if kinds <= {int, float, str}:
            kind = "integers" if whole else "floats" if float in kinds and str not in kinds else "texts"
            return kind, json.dumps(sorted(value, key=str) if isinstance(value, set) else value)
    return ("broken", cell) if value is not None or _BARE_NUMBERS.fullmatch(cell) else (None, None)


def _literal(cell: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    if ";" not in cell and _BARE_NUMBERS.fullmatch(f"[{cell[1:-1]}]"):
        with suppress(ValueError):
            items = cell[1:-1].split("," if "," in cell else None)
            if any(re.fullmatch(r"\s*0\d+\s*", item) for item in items):
                return [item.strip() for item in items]
            return [int(item) if item.strip().lstrip("-").isdecimal() else float(item) for item in items]
    if _POSTGRES_ARRAY.fullmatch(cell) and not re.match(r"\{\d+:", cell):
        return [None if item == "NULL" else item for item in next(csv.reader([cell[1:-1]], escapechar="\\"))]
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # NumPy leaves the commas out, and Python would join such texts into one.
        return ast.literal_eval(cell if "," in cell else re.sub(r"(?<=['\"])\s+(?=['\"])", ",", cell))
    return None
