"""Stages' results as bytes that are safe to read back: JSON and arrays, in a NumPy archive with its checksums.

Unlike a pickle, a record cannot name code to run. It holds plain values, and the fields of this package's classes.
"""

import io
import json
import sys
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

PACKAGE = "hybridsim_spark."
LOADS_CODE = "hybridsim_spark.measures.custom"  # its classes name a user's function
COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
MAPPINGS = {kind.__name__: kind for kind in (dict, Counter)}


class NotPlainError(Exception):
    """A value cannot be recorded, or some bytes are no whole record."""


def as_record(value: Any) -> bytes:
    arrays: list[np.ndarray] = []
    tree = json.dumps(_encoded(value, arrays))
    np.savez(file := io.BytesIO(), np.frombuffer(tree.encode(), np.uint8), *arrays)
    return file.getvalue()


def from_record(record: bytes) -> Any:
    try:
        if zipfile.ZipFile(io.BytesIO(record)).testzip():
            raise zipfile.BadZipFile
        with np.load(io.BytesIO(record), allow_pickle=False) as archive:
            tree, *arrays = (archive[f"arr_{index}"] for index in range(len(archive)))
        return _decoded(json.loads(tree.tobytes()), arrays)
    except Exception as error:  # damage can lead anywhere in those readers
        raise NotPlainError(error) from None


def _encoded(value: Any, arrays: list[np.ndarray]) -> Any:
    """A JSON scalar, or a list of a tag and its members."""

    def tagged(tag: str, *members: Any) -> list[Any]:
        return [tag, *(_encoded(member, arrays) for member in members)]

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in COLLECTIONS.values():
        return tagged(kind.__name__, *value)
    if kind in MAPPINGS.values():
        return tagged(kind.__name__, list(value), list(value.values()))
    match value:
        case np.ndarray() if kind is np.ndarray and not value.dtype.hasobject:
            arrays.append(value)
            return ["array", len(arrays) - 1]
        case np.generic():
            return tagged("number", np.asarray(value))
        case bytes() | pa.Buffer():
            return tagged("bytes", np.frombuffer(value, np.uint8))
        case range():
            return tagged("range", value.start, value.stop, value.step)
        case sparse.csr_array():
            return tagged("csr", (value.data, value.indices, value.indptr), value.shape)
        case sparse.coo_array():
            return tagged("coo", (value.data, (value.row, value.col)), value.shape)
        case pa.Schema():
            return tagged("schema", value.serialize())
        case pa.RecordBatch():
            with pa.ipc.new_stream(stream := pa.BufferOutputStream(), value.schema) as writer:
                writer.write_batch(value)
            return tagged("batch", stream.getvalue())
        case pa.Array():
            return tagged("column", pa.record_batch([value], ["values"]))
        case date() | Decimal():
            return tagged("cell", pa.array([value]))
    members = {name: getattr(value, name) for name in _field_names(kind)}
    return tagged("object", kind.__module__, kind.__name__, members)


def _decoded(tree: Any, arrays: list[np.ndarray]) -> Any:
    if not isinstance(tree, list):
        return tree
    tag, members = tree[0], [_decoded(member, arrays) for member in tree[1:]]
    if tag in COLLECTIONS:
        return COLLECTIONS[tag](members)
    if tag in MAPPINGS:
        return MAPPINGS[tag](dict(zip(*members, strict=True)))
    return arrays[members[0]] if tag == "array" else _BUILDERS[tag](*members)


def _field_names(kind: Any) -> Sequence[str]:
    if kind.__module__.startswith(PACKAGE) and kind.__module__ != LOADS_CODE:
        if is_dataclass(kind):
            return [field.name for field in fields(kind)]
        if hasattr(kind, "_fields"):
            return kind._fields
    raise NotPlainError(kind)


def _object(module: str, name: str, members: dict[str, Any]) -> Any:
    """No module is imported, and no constructor of ours is run."""
    kind = vars(sys.modules[module])[name]
    values = {field: members[field] for field in _field_names(kind)}
    if issubclass(kind, tuple):
        return kind(**values)
    made = object.__new__(kind)
    vars(made).update(values)
    return made


_BUILDERS: dict[str, Any] = {
    "number": lambda array: array[()],
    "bytes": np.ndarray.tobytes,
    "range": range,
    "csr": sparse.csr_array,
    "coo": sparse.coo_array,
    "schema": lambda data: pa.ipc.read_schema(pa.py_buffer(data)),
    "batch": lambda data: pa.ipc.open_stream(data).read_next_batch(),
    "column": lambda batch: batch[0],
    "cell": lambda column: column[0].as_py(),
    "object": _object,
}
