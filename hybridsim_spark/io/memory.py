"""Tables in the caller's memory, as Arrow. Only the columns that are asked for are converted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hybridsim_spark.core.columns import find_root, plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.runtime.datasets import ArrowDataset, Dataset, Task
from hybridsim_spark.runtime.schemas import conformed, readable_schema, with_spark_schema

BATCH_ROWS = 65_536


@dataclass(frozen=True)
class MemoryTable:
    title: str
    names: list[str]
    columns: list[Any]  # Arrow arrays, pandas series or lists
    fields: Mapping[str, pa.Field] = field(default_factory=dict)  # of an Arrow table, with their metadata

    @classmethod
    def of(cls, given: Any, title: str, keys: Sequence[str] = ()) -> "MemoryTable":
        """Take a pandas, Arrow or Polars table. With `keys` for their names, also take a list of ids or of pairs."""
        if isinstance(given, pd.DataFrame):
            levels = [name for name in given.index.names if name is not None and name not in given.columns]
            named = [*((name, given.index.get_level_values(name)) for name in levels), *given.items()]
            return cls(title, [str(name) for name, _ in named], [values for _, values in named])
        if hasattr(given, "collect_schema") and hasattr(given, "collect"):  # a lazy Polars table
            given = given.collect()
        if hasattr(given, "to_arrow"):  # Polars, whose C stream has view types that Arrow cannot yet cast
            given = given.to_arrow()
        if isinstance(given, pa.Array | pa.ChunkedArray):
            given = given.to_pylist()
        if hasattr(given, "__arrow_c_stream__") and not isinstance(given, pd.Series):
            table = pa.table(given)
            schema = with_spark_schema(table.schema, table.schema.metadata)
            return cls(title, table.column_names, table.columns, {own.name: own for own in schema})
        if keys and isinstance(given, Iterable) and not isinstance(given, Mapping | bytes):
            return cls(title, list(keys), _key_columns(given, len(keys), title))
        listed = ("", ", a list of ids", ", a list of pairs")[len(keys)]
        raise InputError(
            f"{title} must be a Spark, pandas, Arrow or Polars table{listed} or a path, not a {type(given).__name__}."
        )

    def dataset(self, wanted: Wanted) -> ArrowDataset:
        """Dicts of numbers become maps of weights, except in a column whose members are asked for."""
        roots = {name: find_root(name, self.names, self.title) for name in wanted.others}
        structs = [root for name, root in roots.items() if plain(root) != plain(name)]
        used = wanted.used_in(self.names, self.title)
        table = pa.table({name: self._converted(name, name in structs) for name in used})
        schema = readable_schema(self.fields.get(own.name, own) for own in table.schema)
        batches = (partial(map, partial(conformed, schema=schema), [batch]) for batch in table.to_batches(BATCH_ROWS))
        return ArrowDataset(schema, list(map(Task, batches)))

    def _converted(self, name: str, struct: bool) -> pa.Array | pa.ChunkedArray:
        values = self.columns[self.names.index(name)]
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return values
        try:
            if isinstance(values, list) or values.dtype == object:
                return _from_cells(list(values), struct)
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise InputError(
                f'{self.title} has values of no one type in its column "{name}" ({str(error)[:200]}). '
                "Convert them to one, such as text."
            ) from None


def as_table(given: Any, title: str, keys: Sequence[str] = ()) -> Dataset | MemoryTable:
    """Also take a Spark DataFrame."""
    if hasattr(type(given), "sparkSession"):
        from hybridsim_spark.runtime.spark.datasets import SparkDataset

        return SparkDataset(given)
    return given if isinstance(given, MemoryTable) else MemoryTable.of(given, title, keys)


def networkx_tables(graph: Any, id: str, ends: Sequence[str], titles: Sequence[str]) -> list[MemoryTable]:
    """The nodes and the edges, with their attributes as columns. One that a row lacks is null."""
    return [
        _with_attributes(list(graph.nodes(data=True)), [id], titles[0]),
        _with_attributes(list(graph.edges(data=True)), ends, titles[1]),
    ]


def _with_attributes(rows: list[tuple[Any, ...]], keys: Sequence[str], title: str) -> MemoryTable:
    names = [name for name in dict.fromkeys(name for row in rows for name in row[-1]) if name not in keys]
    columns = [[row[at] for row in rows] for at in range(len(keys))]
    columns += [[row[-1].get(name) for row in rows] for name in names]
    return MemoryTable(title, [*keys, *map(str, names)], columns)


def _key_columns(given: Iterable[Any], width: int, title: str) -> list[list[Any]]:
    """Ids go as text unless all are floats. Text joins to any type of id, and keeps every digit."""
    rows = [(item,) for item in given] if width == 1 else list(given)
    for row in rows:
        if not isinstance(row, tuple | list | np.ndarray) or len(row) != width or not all(map(_is_plain, row)):
            wanted, item = ("one id", row[0]) if width == 1 else ("a pair of ids", row)
            raise InputError(f"{title} lists {repr(item)[:100]}, which is not {wanted}. Correct or remove it.")
    columns = [[row[at] for row in rows] for at in range(width)]
    return [
        ids
        if all(isinstance(id, float | np.floating) for id in ids) or any(isinstance(id, bytes) for id in ids)
        else [None if pd.isna(id) else str(id) for id in ids]
        for ids in columns
    ]


def _is_plain(value: Any) -> bool:
    return not pd.api.types.is_list_like(value)


def _from_cells(cells: list[Any], struct: bool) -> pa.Array:
    """Arrow's own inference, which never takes integers through floats, but knows nothing of maps or ML vectors."""
    cells = [cell.toArray() if hasattr(cell, "toArray") else cell for cell in cells]
    present = [cell for cell in cells if not (_is_plain(cell) and pd.isna(cell))]
    if struct or not all(map(_is_weights, present)) or not any(map(len, present)):
        return pa.array(cells, from_pandas=True)
    maps = [None if _is_plain(cell) else dict(cell) for cell in cells]
    keys = pa.infer_type([key for cell in maps if cell for key in cell])
    return pa.array(maps, pa.map_(keys, pa.float64()))


def _is_weights(cell: Any) -> bool:
    """A dict of numbers, or the list of (token, number) as which pandas reads a Parquet map."""
    if isinstance(cell, Mapping):
        return all(map(pd.api.types.is_number, cell.values()))
    return isinstance(cell, list) and all(
        isinstance(item, tuple) and len(item) == 2 and pd.api.types.is_number(item[1]) for item in cell
    )
