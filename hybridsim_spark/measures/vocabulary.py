"""Statistics of the tokens, merged from block to table."""

from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.core.arrow import joined
from hybridsim_spark.runtime.storage import Part, StoredTable


def tally(tokens: Ints, columns: Ints, values: Floats | None = None) -> pa.RecordBatch:
    """Take ascending tokens, and entries that point into them. Return each `token` that has any `holders`.

    With the entries' values, also return their `mean`, and their `spread`: the sum of squared deviations.
    """
    holders = np.bincount(columns, minlength=len(tokens))
    found: dict[str, Any] = {"token": tokens, "holders": holders}
    if values is not None:
        found["mean"] = mean = np.bincount(columns, values, len(tokens)) / np.maximum(holders, 1)
        found["spread"] = np.bincount(columns, (values - mean[columns]) ** 2, len(tokens)).astype(np.float64)
    return pa.record_batch({name: column[holders > 0] for name, column in found.items()})


def limits_of(tally: pa.RecordBatch) -> Ints:
    """About 64 evenly spaced tokens, to cut all tokens into ranges by."""
    return tally["token"].to_numpy()[:: max(1, len(tally) // 64)].copy()


def merge(tallies: StoredTable, limits: tuple[Any, Any]) -> Part:
    """Merge the tokens from one limit up to the other. Spreads combine as in Chan's parallel variance."""
    (low, high), pieces = limits, []
    for batch in tallies.batches():
        tokens = batch["token"].to_numpy()
        start = 0 if low is None else np.searchsorted(tokens, low)
        pieces.append(batch[start : len(tokens) if high is None else np.searchsorted(tokens, high)])
    parts = joined(pieces)
    tokens, rows = np.unique(parts["token"].to_numpy(), return_inverse=True)
    counts = parts["holders"].to_numpy()
    found = {"token": tokens, "holders": np.bincount(rows, counts, len(tokens)).astype(np.int64)}
    if "mean" in parts.schema.names:
        means = parts["mean"].to_numpy()
        found["mean"] = np.bincount(rows, counts * means, len(tokens)) / found["holders"]
        spreads = parts["spread"].to_numpy() + counts * (means - found["mean"][rows]) ** 2
        found["spread"] = np.bincount(rows, spreads, len(tokens))
    return Part.write(pa.record_batch(found))
