"""From what a user gives a query, in Python or on the command line, to cells of the index's own types."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrow import is_text
from hybridsim_spark.core.columns import find, plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.measures.base import Form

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
        return cls(types, *map(tuple, named))

    def item(self, given: Any) -> Item:
        """Take a mapping from column to value, or just the content. A column that is left out is null."""
        values = self._by_column(given)
        for name in self.same:
            if name not in values:
                example = json.dumps(dict.fromkeys(self.types, "..."), ensure_ascii=False)
                raise InputError(
                    f'The index pairs only vertices with the same "{name}". Give the content as {example}.'
                )
        return {name: _cell(name, values.get(name), kind) for name, kind in self.types.items()}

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
            return any(value is None or isinstance(value, Mapping) for value in own)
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


def _cell(name: str, value: Any, kind: pa.DataType) -> pa.Array:
    form = Form.of([kind])
    try:
        return pa.nulls(1, kind) if value is None else _converted(value, kind, form)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        wanted = f"a value of the type {kind}" if form in (Form.NUMBERS, Form.RECORD, Form.OTHER) else form.value
        raise InputError(f'The column "{name}" holds {wanted}, and {value!r:.80} is none. Give that.') from None


def _converted(value: Any, kind: pa.DataType, form: Form) -> pa.Array:
    if not pa.types.is_nested(kind):
        if is_text(kind) and not isinstance(value, str):
            raise TypeError
        return pa.array([value]).cast(kind)
    if form is Form.MAP:
        entries = dict(value)
        keys = pa.array(list(entries)).cast(kind.key_type)  # JSON's keys are always text
        return pa.array([list(zip(keys.to_pylist(), entries.values(), strict=True))], kind)
    if form is Form.OTHER:
        return pa.array([value], kind)
    value = value.toArray() if hasattr(value, "toArray") else value
    if isinstance(value, str | bytes | Mapping):  # which Arrow would take item by item
        raise TypeError
    items = value.tolist() if hasattr(value, "tolist") else list(value)
    return pa.array([{"type": 1, "values": items} if form is Form.ML_VECTOR else items], kind)
