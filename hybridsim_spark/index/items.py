"""From what a user gives a query, in Python or on the command line, to cells.

A cell has the stored type if that holds its value exactly, and so equals the stored cells of that value. Any other
number gets a wider type. Nothing is rounded to fit.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hybridsim_spark.core.arrays import offsets
from hybridsim_spark.core.arrow import is_text
from hybridsim_spark.core.columns import find, plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import USERS
from hybridsim_spark.measures.base import Form, is_number

Item = dict[str, pa.Array]  # one cell for each column


@dataclass(frozen=True)
class Columns:
    types: dict[str, pa.DataType]  # of all that the content and the pair rules read
    content: tuple[str, ...]
    same: tuple[str, ...]
    different: tuple[str, ...]

    @classmethod
    def of(cls, schema: pa.Schema, settings: Mapping[str, Any]) -> "Columns":
        types = {column.name: column.type for column in list(schema)[1:]}
        named = (
            [find(name, list(types), "The index") for name in settings[key]] for key in ("content", "same", "different")
        )
        content, same, different = map(tuple, named)
        # A new item has no users, unless they are given by name.
        return cls(types, tuple(name for name in content if name != USERS) or content, same, different)

    def item(self, given: Any) -> Item:
        """Take a mapping from column to value, or just the content. A column that is left out is null."""
        values = self._by_column(given)
        for name in self.same:
            if name not in values:
                example = json.dumps(dict.fromkeys(self.types, "..."), ensure_ascii=False)
                raise InputError(
                    f'The index pairs only vertices with the same "{name}". Give the content as {example}.'
                )
        return {name: _cell(name, values.get(name), kind, name in self.content) for name, kind in self.types.items()}

    def parsed(self, text: str) -> Any:
        """Read a flag's value: JSON, the items of a list with commas between them, or plain text."""
        kinds = [self.types[name] for name in self.content]
        listed = len(kinds) > 1 or any(map(pa.types.is_nested, kinds))
        with suppress(ValueError):
            value = json.loads(text)
            if self._names_columns(value) or (listed and isinstance(value, list | dict)):
                return value
        if not listed:
            return text
        if text.lstrip().startswith(("[", "{")):
            raise InputError(f"The content {text[:60]} is not valid JSON. Put double quotes round its names and texts.")
        items = [item.strip() for item in text.split(",")] if text.strip() else []
        if Form.of(kinds[:1]) in (Form.VECTOR, Form.ML_VECTOR, Form.INTEGERS) and len(kinds) == 1:
            with suppress(ValueError):
                return json.loads(f"[{text}]")
        return items

    def _names_columns(self, given: Any) -> bool:
        """A map from token to weight is told from a mapping of columns by the value under the column's name."""
        if not isinstance(given, Mapping):
            return False
        if len(self.content) == 1 and pa.types.is_map(self.types[self.content[0]]):
            own = (value for name, value in given.items() if plain(str(name)) == plain(self.content[0]))
            return any(_is_null(value) or isinstance(value, Mapping | list) for value in own)
        return True

    def _by_column(self, given: Any) -> dict[str, Any]:
        if self._names_columns(given):
            return {find(str(name), list(self.types), "The index"): value for name, value in given.items()}
        if len(self.content) == 1:
            return {self.content[0]: given}
        if given is None or not self.content:
            return {}
        if _is_list(given) and len(given) == len(self.content):
            return dict(zip(self.content, given, strict=True))
        example = json.dumps(dict.fromkeys(self.content, "..."), ensure_ascii=False)
        raise InputError(f"The content has {len(self.content)} columns. Give a value for each, as in {example}.")


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray) and not isinstance(value, str | bytes)


def _is_null(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and pd.isna(value)


def _cell(name: str, value: Any, kind: pa.DataType, is_content: bool) -> pa.Array:
    form = Form.of([kind])
    is_vector = form is Form.ML_VECTOR and not (_is_null(value) or isinstance(value, Mapping))
    try:
        if is_content and form is Form.TEXT and not (isinstance(value, str) or _is_null(value)):
            raise TypeError  # a number does not say how it was spelled
        return _array([{"type": 1, "values": value} if is_vector else value], kind)
    except (pa.ArrowException, TypeError, ValueError, ArithmeticError):
        unnamed = form in (Form.RECORD, Form.OTHER, Form.MAP)
        wanted = "a number" if form is Form.NUMBERS else f"a value of the type {kind}" if unnamed else form.value
        raise InputError(
            f'The column "{name}" holds {wanted} in the index, but the query has {value!r:.80}. '
            f"Give {wanted}, or null if it is missing."
        ) from None


def _array(given: Sequence[Any], kind: pa.DataType) -> pa.Array:
    values = [None if _is_null(value) else value for value in given]
    if is_text(kind):
        return pa.array(list(map(_text, values)), kind)
    if is_number(kind):
        return _numbers([_number(value, kind) for value in values], kind)
    if pa.types.is_nested(kind):
        return _nested(values, kind)
    if pa.types.is_temporal(kind):  # Arrow would want a zone in just those texts whose column has one
        zoned = bool(getattr(kind, "tz", None))
        values = [pd.to_datetime(own, format="ISO8601", utc=zoned) if isinstance(own, str) else own for own in values]
    own = pa.array(values, from_pandas=True)
    cells = own.cast(kind)
    if not (is_text(own.type) or own.null_count == len(own) or cells.cast(own.type).equals(own)):
        raise ValueError  # such as a time of day, where the index has dates
    return cells


def _nested(values: list[Any], kind: pa.DataType) -> pa.Array:
    nulls = pa.array([value is None for value in values], pa.bool_())
    if pa.types.is_list(kind):
        rows = list(map(_items, values))
        items = _array([item for row in rows for item in row], kind.value_type)
        return pa.ListArray.from_arrays(_bounds(rows), items, mask=nulls)
    maps = [{} if value is None else dict(value) for value in values]
    if pa.types.is_struct(kind):
        members = [_array([row.get(member.name) for row in maps], member.type) for member in kind]
        return pa.StructArray.from_arrays(members, [member.name for member in kind], mask=nulls)
    keys = _array([key for row in maps for key in row], kind.key_type)
    if keys.null_count or (pa.types.is_integer(kind.key_type) and not pa.types.is_integer(keys.type)):
        raise ValueError
    weights = _array([weight for row in maps for weight in row.values()], kind.item_type)
    return pa.MapArray.from_arrays(_bounds(maps), keys, weights, mask=nulls)


def _bounds(rows: Sequence[Any]) -> pa.Array:
    return pa.array(offsets(np.array(list(map(len, rows)), int)), pa.int32())


def _items(value: Any) -> list[Any]:
    if isinstance(value, str | bytes | Mapping):  # which would be taken item by item
        raise TypeError
    value = value.toArray() if hasattr(value, "toArray") else value
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        value = value.tolist()
    return [] if value is None else list(value)


def _text(value: Any) -> str | None:
    """As with ids, the numbers 7 and 7.0 stand for the text "7"."""
    if isinstance(value, bool | np.bool_):
        raise TypeError
    return value if value is None or isinstance(value, str) else str(_number(value, pa.float64()))


def _number(value: Any, kind: pa.DataType) -> int | float | Decimal | None:
    """A whole number comes as an int, so 2020.0 is 2020, and −0.0 is 0."""
    if isinstance(value, str):
        value = Decimal(value.strip() or "NaN")
    elif isinstance(value, np.number | np.bool_):
        value = value.item()
    if not isinstance(value, int | float | Decimal | None):
        raise TypeError
    if value is None or value != value:
        return None
    if -1e38 < value < 1e38 and value == int(value):
        return int(value)
    return Decimal(str(value)) if pa.types.is_decimal(kind) else float(value)


def _numbers(numbers: list[Any], kind: pa.DataType) -> pa.Array:
    floats = [number if number is None else float(number) for number in numbers]
    for exact in (kind, pa.int64()):
        with suppress(pa.ArrowException, TypeError, OverflowError):
            cells = pa.array(floats if pa.types.is_floating(exact) else numbers, exact)
            if cells.to_pylist() == numbers:
                return cells
    return pa.array(floats, pa.float64())
