"""Finding the columns that users name, in any letter case."""

import re
from collections.abc import Sequence

import pyarrow as pa

from hybridsim_spark.core.errors import InputError, suggest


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


def member_path(name: str, schema: pa.Schema, table: str) -> list[str]:
    """Find a column, or a struct's member such as meta.text. Return the names that lead to it, as they are spelled."""
    path = [find_root(name, schema.names, table)]
    kind = schema.field(path[0]).type
    for step in name.split(".")[1:] if plain(path[0]) != plain(name) else ():
        spelled = ".".join(path)
        if not pa.types.is_struct(kind):
            raise InputError(f'"{spelled}" holds {kind}, so it has no member "{step}".')
        path.append(find(step, [member.name for member in kind], f'The struct "{spelled}"'))
        kind = kind.field(path[-1]).type
    return path
