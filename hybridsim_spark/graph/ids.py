"""The one rule by which a value names a vertex: 7, "7" and 7.0 are the same id, and the texts "007" and "7" are not."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Ints
from hybridsim_spark.core.arrow import is_text
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.storage import StoredTable

WHOLE = r"^(-?[0-9]+)[.]0+$"  # as pandas saves an integer column that has a gap


@dataclass(frozen=True)
class IdRule:
    kind: pa.DataType  # of the vertices' ids
    dotted: bool = False  # is any of them a text such as "7.0"?
    ending: str | None = ".0"  # if so, of all the whole ones. With None they differ, and each stands for itself alone

    @classmethod
    def of(cls, kind: pa.DataType, endings: set[str]) -> "IdRule":
        return cls(kind, any(endings), min(endings) if len(endings) == 1 else None)

    def takes_as_they_are(self, kind: pa.DataType) -> bool:
        integers = pa.types.is_integer(kind) and pa.types.is_integer(self.kind)
        return integers or (kind == self.kind and ((self.dotted and not self.ending) or not is_text(kind)))

    def __call__(self, values: pa.Array) -> pa.Array:
        """The values as ids of the vertices' type, with null for one that no vertex could have."""
        if not (pa.types.is_integer(self.kind) or pa.types.is_decimal(self.kind) or is_text(self.kind)):
            return _try_cast(values, self.kind)
        texts = _exact(values) if pa.types.is_floating(values.type) else _try_cast(values, pa.string())
        if not self.dotted and is_dotted(texts):
            texts = pc.replace_substring_regex(texts, WHOLE, r"\1")
        elif self.dotted and self.ending:
            texts = pc.replace_substring_regex(texts, r"^(-?[0-9]+)([.]0+)?$", rf"\1{self.ending}")
        if is_text(self.kind):
            return texts
        texts = pc.utf8_trim_whitespace(texts)
        if pa.types.is_decimal(self.kind):  # through text, as Arrow would round a float, and refuse a wide integer
            return _try_cast(texts, self.kind)
        digits = pc.if_else(pc.match_substring_regex(texts, "^[-+]?[0-9]{1,30}$"), pc.utf8_ltrim(texts, "+"), None)
        numbers, limits = digits.cast(pa.decimal128(38, 0)), np.iinfo(self.kind.to_pandas_dtype())
        within = pc.and_(pc.greater_equal(numbers, limits.min), pc.less_equal(numbers, limits.max))
        return pc.if_else(within, numbers, None).cast(self.kind)

    def numbers(self, order: StoredTable, ids: Sequence[Any]) -> Ints:
        """Find a few Python values in a table of ascending ids, by bisection. An unknown one gets −1."""
        found = np.full(len(ids), -1, np.int32)
        rules = [replace(self, ending=None), self] if self.dotted else [self]  # its own spelling comes first
        for (place, id), rule in product(enumerate(ids), rules):
            with suppress(pa.ArrowException, TypeError, OverflowError):  # Arrow has no type for it
                if found[place] < 0 and (wanted := rule(pa.array([id]))[0].as_py()) is not None:
                    number = min(place_of(order, wanted), len(order) - 1)
                    found[place] = number if id_at(order, number) == wanted else -1
        return found


def is_dotted(ids: pa.Array) -> bool:
    if not is_text(ids.type):
        return False
    suspects = ids.filter(pc.match_substring(ids, ".0"))  # which spares most ids the regular expression
    return bool(pc.match_substring_regex(suspects, WHOLE).true_count)


def endings_of(ids: pa.Array) -> set[str]:
    """How the whole numbers among text ids end: "", ".0", ".00" and so on."""
    if not is_text(ids.type):
        return set()
    dotted = ids.filter(pc.match_substring_regex(ids, WHOLE)) if is_dotted(ids) else ids[:0]
    endings = pc.utf8_ltrim(dotted, "-0123456789").unique().to_pylist()
    return {*endings, *[""] * bool(pc.ascii_is_decimal(pc.ascii_ltrim(ids, "-")).true_count)}


def place_of(order: StoredTable, id: Any) -> int:
    """How many ids of an ascending table come before this one."""
    return bisect_left(range(len(order)), id, key=partial(id_at, order))


def id_at(order: StoredTable, number: int) -> Any:
    return order.slice(range(number, number + 1), ["id"])["id"][0].as_py()


def _exact(values: pa.Array) -> pa.Array:
    """Floating-point ids as text, with all the digits of a whole one."""
    numbers = values.to_numpy(zero_copy_only=False)
    for id in numbers[np.isfinite(numbers) & (abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1))][:1]:
        raise InputError(
            f"A table holds ids as floating-point numbers, and {id:.0f} is too large to have kept its last digits. "
            "Save the ids as integers or text."
        )
    whole = np.isfinite(numbers) & (numbers == np.rint(numbers))
    return pc.if_else(
        whole, pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string()), values.cast(pa.string())
    )


def _try_cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow has no cast that gives null for a bad value, so those are found by halving."""
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        if len(values) > 1:
            return pa.concat_arrays(
                [_try_cast(half, kind) for half in (values[: len(values) // 2], values[len(values) // 2 :])]
            )
    except pa.ArrowNotImplementedError:
        pass
    return pa.nulls(len(values), kind)
