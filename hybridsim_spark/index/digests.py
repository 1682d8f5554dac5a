"""A 64-bit digest of each row of any Arrow columns, by which a refresh finds what has changed."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from hybridsim_spark.core.arrays import offsets, scramble
from hybridsim_spark.core.arrow import entries_of

Digests = NDArray[np.uint64]


def digests(columns: Iterable[pa.Array], rows: int) -> Digests:
    """They are the same on any machine. Order matters, and a null differs from an empty value."""
    total = np.zeros(rows, np.uint64)
    for column in columns:
        total = scramble(total) + np.where(column.is_valid(), scramble(_of_values(column)), np.uint64(0))
    return total


def _of_values(column: pa.Array) -> Digests:
    kind = column.type
    if pa.types.is_struct(kind):
        return digests(column.flatten(), len(column))
    if pa.types.is_nested(kind):
        return _of_lists(entries_of(column))
    if pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return _of_values(column.cast(pa.uint8()))
    if pa.types.is_primitive(kind):
        bits = column.view(pa.type_for_alias(f"uint{kind.bit_width}"))
        return bits.fill_null(0).to_numpy().astype(np.uint64)
    texts = column.cast(pa.string()) if pa.types.is_decimal(kind) else column
    return pd.util.hash_array(texts.cast(pa.large_binary()).fill_null(b"").to_numpy(False), categorize=False)


def _of_lists(column: pa.Array) -> Digests:
    lengths, values = column.value_lengths().fill_null(0).to_numpy(), column.flatten()
    bounds = offsets(lengths)
    places = np.arange(len(values), dtype=np.uint64) - np.repeat(bounds[:-1].astype(np.uint64), lengths)
    sums = np.append(np.uint64(0), np.cumsum(scramble(digests([values], len(values)) + places)))
    return sums[bounds[1:]] - sums[bounds[:-1]]
