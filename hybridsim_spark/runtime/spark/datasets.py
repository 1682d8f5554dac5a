"""A DataFrame as a dataset. Users' column names are never parsed as SQL."""

import inspect
from functools import cached_property, reduce
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.runtime.datasets import Columns, Dataset
from hybridsim_spark.runtime.schemas import readable, spark_schema, with_spark_field

MICROS = "yyyy-MM-dd HH:mm:ss.SSSSSS"
ZONE: dict[str, Any] = {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_type).parameters else {}


class SparkDataset(Dataset):
    def __init__(self, frame: DataFrame) -> None:
        self.frame = frame

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(map(_arrow_field, self.frame.schema))

    def select(self, columns: Columns) -> "SparkDataset":
        found = (reduce(_member, path[1:], _quoted(path[0])).alias(alias) for alias, path in columns.items())
        return SparkDataset(self.frame.select(*found))

    def where(self, condition: str) -> "SparkDataset":
        try:
            frame = self.frame.where(condition.replace("${", r"$\{"))  # Spark would substitute a variable
            _ = frame.schema  # Connect analyses a plan only when it is asked
        except PySparkException as error:
            reason = str(error).strip().splitlines()[0].partition("SQLSTATE")[0].strip()
            raise InputError(f"edge_where is no condition on the edge table: {reason}") from None
        return SparkDataset(frame)

    def digest(self) -> str:
        row = F.to_json(
            F.struct(*map(_quoted, self.columns)), {"timestampFormat": MICROS, "timestampNTZFormat": MICROS}
        )
        return str((self.schema, self.frame.select(F.sum(F.xxhash64(row).cast("decimal(38)"))).first()))

    def head(self, rows: int) -> Any:
        return self.frame.limit(rows).toPandas()


def frame_of(table: Dataset) -> DataFrame:
    assert isinstance(table, SparkDataset)
    return table.frame


def struct_of(schema: pa.Schema) -> T.StructType:
    return T.StructType.fromJson(spark_schema(schema))


def _arrow_field(field: T.StructField) -> pa.Field:
    try:
        kind = to_arrow_type(field.dataType, **ZONE)
    except TypeError:  # which matters only if the column is used, and Spark then says so
        kind = pa.binary()
    converted = pa.field(field.name, readable(kind))
    return converted if pa.types.is_null(kind) else with_spark_field(converted, field.jsonValue())


def _quoted(name: str) -> Column:
    """The column with exactly this name, dots and backticks included."""
    return F.col("`" + name.replace("`", "``") + "`")


def _member(struct: Column, name: str) -> Column:
    return struct.getField(name)


def from_arrow(spark: SparkSession, table: pa.Table) -> DataFrame:
    rows: Any = table  # which Spark 3.5 does not take
    if spark.version.startswith("3."):
        rows = table.to_pandas(integer_object_nulls=True, maps_as_pydicts="strict")
    return spark.createDataFrame(rows, struct_of(table.schema))
