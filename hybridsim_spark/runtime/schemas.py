"""The one set of types that both runners take, and Spark's account of them, which Parquet files carry too."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hybridsim_spark.core.arrow import Batches, enlarged

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"  # in a file's footer
SPARK_FIELD = b"spark"  # in a field: what Arrow has no type for, such as an ML vector, and the column's own metadata
ROW_GROUP_BYTES = 32 * 2**20

_WIDER = {
    pa.float16(): pa.float32(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.date64(): pa.date32(),
}
_SPARK_NAMES = {
    pa.bool_(): "boolean",
    pa.int8(): "byte",
    pa.int16(): "short",
    pa.int32(): "integer",
    pa.int64(): "long",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp_ntz",
    pa.timestamp("us", "UTC"): "timestamp",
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


def readable_schema(fields: Iterable[pa.Field]) -> pa.Schema:
    return pa.schema(pa.field(field.name, readable(field.type), metadata=field.metadata) for field in fields)


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch's columns of that schema, in its types. A column that the batch lacks is null."""
    present = batch.schema.names
    columns = [
        _converted(batch[field.name], field.type) if field.name in present else pa.nulls(len(batch), field.type)
        for field in schema
    ]
    return pa.record_batch(columns, schema=schema)


def noted(name: str, kind: pa.DataType, notes: Mapping[str, Any]) -> pa.Field:
    """A field with metadata that Spark shows too."""
    return pa.field(name, kind, metadata={SPARK_FIELD: json.dumps({"metadata": notes})})


def notes_of(field: pa.Field) -> dict[str, Any]:
    return _spark_field(field)["metadata"]


def with_spark_field(field: pa.Field, described: Mapping[str, Any]) -> pa.Field:
    """Keep Spark's JSON of a field with it."""
    kind = _zoned(readable(field.type), described["type"])
    kept = {key: described[key] for key in ("type", "metadata")}
    return pa.field(field.name, kind, metadata={SPARK_FIELD: json.dumps(kept)})


def with_spark_schema(schema: pa.Schema, metadata: Mapping[bytes, bytes] | None) -> pa.Schema:
    """Apply the schema that Spark leaves in a file, which knows of ML vectors, and of scores that are distances."""
    described = json.loads((metadata or {}).get(SPARK_SCHEMA, "{}")).get("fields", [])
    if [field["name"] for field in described] == schema.names:
        return pa.schema(map(with_spark_field, schema, described))
    # Arrow carries it along through any change of the columns, after which its types may be out of date.
    notes = {field["name"]: field["metadata"] for field in described if field["metadata"]}
    return pa.schema(noted(own.name, own.type, notes[own.name]) if own.name in notes else own for own in schema)


def spark_schema(fields: Iterable[pa.Field]) -> dict[str, Any]:
    """As Spark writes a schema in JSON."""
    return {"type": "struct", "fields": list(map(_spark_field, fields))}


def write_parquet(batches: Batches, schema: pa.Schema, path: Path) -> None:
    """Write a file that Spark reads as if it were its own."""
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(path, schema, use_dictionary=repeating, store_schema=False) as writer:
        for batch in enlarged((conformed(batch, schema) for batch in batches), ROW_GROUP_BYTES):
            writer.write_batch(batch)
        writer.add_key_value_metadata({SPARK_SCHEMA: json.dumps(spark_schema(schema))})


def _zoned(kind: pa.DataType, described: Any) -> pa.DataType:
    """Spark's own files store a timestamp without its zone."""
    match described:
        case "timestamp":
            return pa.timestamp("us", "UTC")
        case {"elementType": element} if pa.types.is_list(kind):
            return pa.list_(_zoned(kind.value_type, element))
        case {"keyType": key, "valueType": value} if pa.types.is_map(kind):
            return pa.map_(_zoned(kind.key_type, key), _zoned(kind.item_type, value))
        case {"fields": members} if pa.types.is_struct(kind):
            told = {member["name"]: member["type"] for member in members}
            return pa.struct([(own.name, _zoned(own.type, told.get(own.name))) for own in kind])
    return kind


def _spark_field(field: pa.Field) -> dict[str, Any]:
    kept = json.loads((field.metadata or {}).get(SPARK_FIELD, "{}"))
    return {"name": field.name, "type": _spark_type(field.type), "nullable": True, "metadata": {}} | kept


def _spark_type(kind: pa.DataType) -> Any:
    if pa.types.is_struct(kind):
        return spark_schema(kind)
    if pa.types.is_map(kind):
        keys, values = _spark_type(kind.key_type), _spark_type(kind.item_type)
        return {"type": "map", "keyType": keys, "valueType": values, "valueContainsNull": True}
    if pa.types.is_nested(kind):
        return {"type": "array", "elementType": _spark_type(kind.value_type), "containsNull": True}
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    return _SPARK_NAMES.get(kind, str(kind))


def _converted(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type == kind:
        return values
    if values.type == pa.uuid():
        return pa.array([value and str(value) for value in values.to_pylist()], kind)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    return values.cast(kind, safe=False)  # every cast widens, but for nanoseconds
