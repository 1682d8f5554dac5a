"""The command's reader, for a caller whose tables may also be DataFrames or in memory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from hybridsim_spark.api.memory import MemoryTable
from hybridsim_spark.core.columns import find_root, plain
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.columnar import readable
from hybridsim_spark.io.reader import CATALOG, Reader, selected, used_columns
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.runtime.spark.stages import Stages, context_of

BATCH_ROWS = 65_536


class CallReader(Reader):
    """A setting names each of the caller's `tables` by its title, as it would name a file by its path."""

    def __init__(self, stages: Stages, encoding: str, tables: Mapping[str, DataFrame | MemoryTable]) -> None:
        super().__init__(stages, encoding)
        self.tables = tables
        self._copies: list[Path] = []

    def read(self, path: str, wanted: Wanted, typed: dict[str, bool], ids: DataFrame | None = None) -> DataFrame:
        table = self.tables.get(path)
        if isinstance(table, MemoryTable):
            roots = {name: find_root(name, table.names, path) for name in wanted.others}
            structs = [root for name, root in roots.items() if plain(root) != plain(name)]
            table = self._from_arrow(table.to_arrow(used_columns(table.names, path, wanted), structs), path)
        if table is not None:
            return selected(table, path, wanted)
        if not context_of(self.spark) and not path.startswith(CATALOG):
            raise InputError("Under Spark Connect, a path cannot be read. Give spark.read's DataFrame, or table:NAME.")
        return super().read(path, wanted, typed, ids)

    def close(self) -> None:
        """The session outlives the call. On a cluster, Spark goes on serving the copies to new executors."""
        for path in self._copies if self.stages.local or self.stages.folder else ():
            path.unlink(missing_ok=True)

    def _from_arrow(self, table: pa.Table, title: str) -> DataFrame:
        if context_of(self.spark):
            return self._converted(table.to_batches(BATCH_ROWS), [table.schema], table.column_names, title)
        table = table.cast(pa.schema((field.name, readable(field.type)) for field in table.schema), safe=False)
        rows: Any = table  # which Spark 3.5 does not take
        if self.spark.version.startswith("3."):
            rows = table.to_pandas(integer_object_nulls=True, maps_as_pydicts="strict")
        return self.spark.createDataFrame(rows, from_arrow_schema(table.schema))

    def _shared(self, path: Path) -> DataFrame:
        self._copies.append(path)
        return super()._shared(path)
