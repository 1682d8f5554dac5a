"""Parquet's schema without a Spark job, and Arrow's types as Spark can read them."""

import json
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.io.store import Location

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


def footer_schema(file: Location) -> pa.Schema:
    try:
        if file.local:
            return pq.read_schema(file.local)
        size = file.size()
        length = int.from_bytes(file.read(4, max(0, size - 8)), "little")
        return pq.read_schema(pa.BufferReader(file.read(start=max(0, size - 8 - length))))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet ({error}). Check that it is whole.") from None


def written_by_spark(schema: pa.Schema) -> dict[str, T.StructField]:
    """The schema that Spark left in the file, if any. It knows of ML vectors, and of scores that are distances."""
    own = (schema.metadata or {}).get(SPARK_SCHEMA)
    fields = {field["name"]: T.StructField.fromJson(field) for field in json.loads(own)["fields"]} if own else {}
    return fields if list(fields) == schema.names else {}


def spark_fields(schema: pa.Schema) -> dict[str, T.DataType | None]:
    """Each column's type in Spark, or None if it has to be converted first."""
    if own := written_by_spark(schema):
        return {name: field.dataType for name, field in own.items()}
    return {
        field.name: from_arrow_type(stored, prefer_timestamp_ntz=True) if stored == readable(field.type) else None
        for field in schema
        for stored in [readable(field.type, convert=False)]
    }


def readable(kind: pa.DataType, *, convert: bool = True) -> pa.DataType:
    """The nearest type that Spark reads. Without `convert`, only drop the distinctions that Parquet does not store."""
    types = pa.types
    if types.is_dictionary(kind):
        return readable(kind.value_type, convert=convert)
    if types.is_map(kind):
        return pa.map_(readable(kind.key_type, convert=convert), readable(kind.item_type, convert=convert))
    if types.is_struct(kind):
        return pa.struct([(member.name, readable(member.type, convert=convert)) for member in kind])
    if types.is_nested(kind):
        return pa.list_(readable(kind.value_type, convert=convert))
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind):
        return pa.binary()
    if not convert:
        return kind
    if kind == pa.uuid() or types.is_time(kind) or types.is_null(kind):
        return pa.string()
    if isinstance(kind, pa.BaseExtensionType):
        return readable(kind.storage_type)
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else pa.float64()
    return pa.int64() if types.is_duration(kind) else _WIDER.get(kind, kind)


_WIDER = {
    pa.float16(): pa.float32(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.date64(): pa.date32(),
}


def write_readable(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path) -> None:
    """Write the batches' columns of `schema` as Parquet that Spark reads. A column that a batch lacks is null."""
    with pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=False) as writer:
        for batch in batches:
            columns = [
                _converted(batch[field.name], field.type)
                if field.name in batch.schema.names
                else pa.nulls(len(batch), field.type)
                for field in schema
            ]
            writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))


def _converted(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type == pa.uuid():
        return pa.array([value and str(value) for value in values.to_pylist()], kind)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    return values.cast(kind, safe=False)  # every cast widens, but for nanoseconds
