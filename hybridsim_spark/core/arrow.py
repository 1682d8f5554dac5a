"""The few Arrow idioms that every layer uses."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints, offsets

Batches = Iterable[pa.RecordBatch]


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
