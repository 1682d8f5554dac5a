"""Helpers for Spark columns. Users' column names are never parsed as SQL.

A query of an index matches names too, and has no Spark, so PySpark is imported only where it is used.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hybridsim_spark.core.errors import InputError, suggest

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame


def plain(name: str) -> str:
    """The form in which names are compared."""
    return name.strip().casefold()


def find(name: str, present: Sequence[str], table: str) -> str:
    """Return the column's name as the table spells it."""
    matches = [column for column in present if plain(column) == plain(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f'{table} has {len(matches)} columns named "{name}". Rename all but one.')
    raise InputError(no_column(name, present, table))


def find_root(name: str, present: Sequence[str], table: str) -> str:
    """Like `find`, but for a struct's member, such as meta.tags, return the struct's column."""
    root, known = name.partition(".")[0], set(map(plain, present))
    return find(root if plain(name) not in known and plain(root) in known else name, present, table)


def no_column(name: str, present: Sequence[str], table: str) -> str:
    column, mark, rest = (*re.split("([=:])", name, maxsplit=1), "", "")[:3]
    if mark and plain(column) in map(plain, present):
        return (
            f'{table} has no column "{name}". As a field of the content, "{column}" needs a weight that is a finite '
            f'number, not "{rest}". Write {column}=0.5 or {column}=0.5:MEASURE.'
        )
    listed = ", ".join(column[:60] for column in present[:40]) + (", ..." if len(present) > 40 else "")
    return f'{table} has no column "{name}".{suggest(name, present)} Its columns: {listed}.'


def quoted(name: str) -> "Column":
    """The column with exactly this name, dots and backticks included."""
    from pyspark.sql import functions as F

    return F.col("`" + name.replace("`", "``") + "`")


def member(frame: "DataFrame", name: str, table: str) -> tuple[str, "Column"]:
    """Find a column, or a struct's member such as meta.text. Return its name as the table spells it, and it."""
    from pyspark.sql.types import StructType

    root = find_root(name, frame.columns, table)
    spelled, value, kind = root, quoted(root), frame.schema[root].dataType
    for step in name.split(".")[1:] if plain(root) != plain(name) else ():
        if not isinstance(kind, StructType):
            raise InputError(f'"{spelled}" holds {kind.simpleString()}, so it has no member "{step}".')
        step = find(step, kind.names, f'The struct "{spelled}"')
        spelled, value, kind = f"{spelled}.{step}", value.getField(step), kind[step].dataType
    return spelled, value


def column(frame: "DataFrame", name: str, table: str) -> "Column":
    return quoted(find(name, frame.columns, table))


def find_ends(src: str, dst: str, present: Sequence[str], table: str) -> tuple[str, str]:
    """Find the two ends of a table of edges or pairs. With the default names, customary ones will do."""
    by_plain = {plain(name): name for name in present}
    if (src, dst) == ("src", "dst") and not {"src", "dst"} <= by_plain.keys():
        for first, second in END_NAMES:
            if first in by_plain and second in by_plain:
                return by_plain[first], by_plain[second]
        if len(present) == 2 and not {"src", "dst"} & by_plain.keys():
            return present[0], present[1]
    return find(src, present, table), find(dst, present, table)


END_NAMES = (("src", "dst"), ("source", "target"), ("from", "to"), ("source", "destination"))
