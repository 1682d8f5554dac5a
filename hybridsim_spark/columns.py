"""Helpers for Spark columns. Users' column names are never parsed as SQL."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hybridsim_spark.errors import InputError, suggest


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
    listed = ", ".join(column[:60] for column in present[:40]) + (", ..." if len(present) > 40 else "")
    return f'{table} has no column "{name}".{suggest(name, present)} Its columns: {listed}.'


def quoted(name: str) -> Column:
    """The column with exactly this name, dots and backticks included."""
    return F.col("`" + name.replace("`", "``") + "`")


def column(frame: DataFrame, name: str, table: str) -> Column:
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


def steady(value: Column) -> Column:
    """Round a statistic to about nine digits, so that the order in which Spark added it up leaves no trace."""
    unit = F.pow(2.0, F.floor(F.log2(F.abs(value))) - 28)
    return F.when(value != 0, F.round(value / unit) * unit).otherwise(value)
