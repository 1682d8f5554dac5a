"""The few Arrow idioms that every layer uses."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Floats, Ints, offsets

Batches = Iterable[pa.RecordBatch]

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def lists(bounds: Ints, values: Any) -> pa.ListArray:
    """Make a list column from row bounds, as in a CSR matrix."""
    return pa.ListArray.from_arrays(bounds.astype(np.int32), values)


def flatten(column: pa.Array) -> tuple[Ints, Any]:
    """Undo `lists`. A null list is empty."""
    return offsets(column.value_lengths().fill_null(0).to_numpy()), column.flatten().to_numpy(zero_copy_only=False)


def columns_of(batches: Batches, **kinds: type) -> list[np.ndarray]:
    """Read the named columns whole. They have these types even if there are no rows."""
    listed = list(batches)
    return [np.concatenate([np.empty(0, kind), *(batch[name] for batch in listed)]) for name, kind in kinds.items()]


def enlarged(batches: Batches, size_bytes: int) -> Iterator[pa.RecordBatch]:
    """Join small batches up to about that size, and drop the empty ones."""
    pending, size = [], 0
    for batch in filter(len, batches):
        pending.append(batch)
        size += batch.nbytes
        if size >= size_bytes:
            yield joined(pending)
            pending, size = [], 0
    if pending:
        yield joined(pending)


def value_bytes(values: pa.Array) -> int:
    """The size of the values alone. Unlike `nbytes`, it does not depend on who read them, or in which batches."""
    kind = values.type
    if pa.types.is_struct(kind):
        return sum(map(value_bytes, values.flatten()))
    if pa.types.is_nested(kind):
        return 4 * len(values) + value_bytes(entries_of(values).flatten())
    if kind in (pa.string(), pa.binary()):
        return 4 * len(values) + pc.sum(pc.binary_length(values), min_count=0).as_py()
    return len(values) * max(1, kind.bit_width // 8)


def entries_of(column: pa.Array) -> pa.Array:
    """A map as lists of structs, which Arrow can flatten. A list stays as it is."""
    kind = column.type
    return column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))) if pa.types.is_map(kind) else column


def as_numbers(values: pa.Array) -> Floats:
    """Numbers, flags or texts as floats, with NaN for null and for whatever is no number."""
    if is_text(values.type):
        texts = pc.utf8_trim_whitespace(values)
        values = pc.if_else(pc.match_substring_regex(texts, f"^{NUMBER}$"), texts, None)
    elif pa.types.is_nested(values.type) or pa.types.is_temporal(values.type) or values.type == pa.binary():
        return np.full(len(values), np.nan)
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
