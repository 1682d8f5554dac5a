"""Giving a text file's content columns their types: lists, maps, numbers, dates, or else text."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from pyspark.sql import Column, Row
from pyspark.sql import functions as F

from hybridsim_spark.errors import InputError

_GROUP = r"[ '’\u00a0\u202f]"
_NOTHING = r"(?i)^(na|n/a|#n/a|nan|null|none|\\N|<na>|nat)$"
_DATE = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$"
# Meant as a number or a date, but not in a form that can be read safely.
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_UNCLEAR = (
    r"(?i)^([-+(]?[$€£] ?-?[\d.,]+\)?|[-+]?[\d.,]+ ?[%$€£]|\([\d.,]+\)|[\d.,]+-"
    rf"|(\d{{1,4}}[-/.]\d\d?[-/.]|\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )\d{{2,4}}( [\d:]+)?)$"
)
_BARE_NUMBERS = re.compile(r"\[[-+\d.e\s,;]*\d[-+\d.e\s,;]*\]|\[.*\b(nan|inf)\b.*\]", re.IGNORECASE | re.DOTALL)
_NESTED_TYPES = {
    "map": "map<string,double>",
    "texts": "array<string>",
    "floats": "array<double>",
    "integers": "array<bigint>",
}


def nested(cell: str) -> tuple[str, str] | tuple[None, None]:
    """If a cell holds a list or a map, as JSON, Python or NumPy print them, return its kind and its JSON."""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None, None
    value = _literal(cell)
    if isinstance(value, dict) and all(isinstance(item, int | float | None) for item in value.values()):
        return "map", json.dumps({str(key): item for key, item in value.items()})
    if isinstance(value, list | set):
        kinds = {type(item) for item in value} - {type(None)}
        whole = kinds <= {int} and all(abs(item or 0) < 2**63 for item in value)
        if kinds <= {int, float, str}:
            return (
                "integers" if whole else "floats" if float in kinds and str not in kinds else "texts",
                json.dumps(list(value)),
            )
    return ("broken", cell) if value is not None or _BARE_NUMBERS.fullmatch(cell) else (None, None)


def _literal(cell: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    if _BARE_NUMBERS.fullmatch(cell) and ";" not in cell:
        with suppress(ValueError):
            items = cell[1:-1].split("," if "," in cell else None)
            return [int(item) if item.strip().lstrip("-").isdecimal() else float(item) for item in items]
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        # NumPy leaves the commas out, and Python would join such texts into one.
        return ast.literal_eval(cell if "," in cell else re.sub(r"(?<=['\"])\s+(?=['\"])", ",", cell))
    return None


def _number(point: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(([{group}]|{_GROUP})\d{{3}})+"
    return rf"(?i)^[-+−]?((({grouped}|\d+)([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|inf(inity)?)$"


class Cells:
    """One column: `name` has its text, and `name_kind` and `name_json` what `nested` found."""

    def __init__(self, name: str, title: str, file: str, *, codes: bool) -> None:
        """With `codes`, digits stay text."""
        self.name, self.title, self.file, self.codes = name, title, file, codes
        self._text, self._kind = F.col(name), F.col(f"{name}_kind")
        self._value = F.when(~self._text.rlike(_NOTHING), self._text)

    def survey(self) -> Column:
        """An aggregate that counts the kinds of cell, and finds examples."""
        value, sample = self._value, F.substring(self._value, 1, 60)
        point, comma = value.rlike(_number(".", ",")), value.rlike(_number(",", "."))
        date = value.rlike(_DATE) & F.try_to_timestamp(value).isNotNull()
        readable = self._kind.isin(*_NESTED_TYPES)
        examples = {
            "not_nested": ~F.coalesce(readable, F.lit(False)),
            "not_point": ~point,
            "not_comma": ~comma,
            "not_number": ~point & ~comma,
            "not_date": ~date,
            "two_ways": point & comma & value.rlike("[.,]"),
            "has_comma": value.contains(","),
        }
        return F.struct(
            F.count(value).alias("filled"),
            F.count(self._kind).alias("nested"),
            F.collect_set(self._kind).alias("kinds"),
            F.count_if(point | comma | date | value.rlike(_UNCLEAR)).alias("numeric"),
            *(F.min(F.when(test, sample)).alias(name) for name, test in examples.items()),
        )

    def typed(self, found: Row, *, semicolons: bool) -> Column:
        if found.nested > found.filled / 2:
            return self._nested(found)
        if self.codes or found.numeric <= found.filled / 2:
            return self._text
        if found.not_date is None:
            return F.try_to_timestamp(self._value)
        if found.not_point is not None and found.not_comma is not None:
            self._refuse(
                found.not_number or found.not_point,
                "cannot be read like its other numbers or dates. Write numbers as 1234.5 and dates as 2030-12-31, "
                "or, if these are codes or tags, use the option categorical_columns or separator",
            )
        either = found.not_point is None and found.not_comma is None
        if either and found.two_ways is not None and (semicolons or found.has_comma is not None):
            self._refuse(
                found.two_ways,
                "could have a decimal mark or a thousands mark. Write numbers as 1234 or 1.2340",
            )
        point, group = (".", ",") if found.not_point is None else (",", ".")
        digits = F.translate(F.regexp_replace(self._value, f"[{group}]|{_GROUP}", ""), f"{point}−", ".-")
        return digits.cast("double")

    def _nested(self, found: Row) -> Column:
        if found.not_nested is not None:
            self._refuse(
                found.not_nested,
                'is no list of numbers or texts like its other cells. Write it as [0.1, 0.2] or as ["a", "b"]',
            )
        if "map" in found.kinds and len(found.kinds) > 1:
            self._refuse("{...}", "stands among lists. Use only lists, or only maps")
        kind = next(kind for kind in _NESTED_TYPES if kind in found.kinds)
        return F.from_json(f"{self.name}_json", _NESTED_TYPES[kind], {"mode": "FAILFAST"})

    def _refuse(self, cell: str, reason: str) -> None:
        raise InputError(f'In the column "{self.title}" of {self.file}, {cell!r} {reason}.')
