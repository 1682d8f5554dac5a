"""A similarity table as the precomputed matrix that scikit-learn and its like take."""

import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse as scipy_sparse

from hybridsim_spark.core.arrays import Floats, Ints, offsets
from hybridsim_spark.core.columns import find
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings, convert
from hybridsim_spark.graph.grouping import both_ways
from hybridsim_spark.io.memory import MemoryTable, as_table
from hybridsim_spark.io.reader import Reader
from hybridsim_spark.io.records import Wanted
from hybridsim_spark.mining.affinity import affinities, symmetric
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.embedded import EmbeddedRunner
from hybridsim_spark.runtime.schemas import notes_of

Kind = Literal["affinity", "distance"]

TITLE = "The similarity table"
ROW_CELLS = 10  # on its way into a matrix, a table's row takes the memory of this many cells


class PrecomputedMatrix(NamedTuple):
    matrix: Any
    ids: np.ndarray  # the vertex of each row and column


def holds_distances(table: Dataset | MemoryTable, score: str) -> bool:
    """A score column's metadata says so, in Spark, in Arrow and through Parquet."""
    fields = {field.name: field for field in table.schema} if isinstance(table, Dataset) else table.fields
    return bool(fields and notes_of(fields[find(score, list(fields), TITLE)]).get("distance"))


def to_matrix(
    table: Any,
    kind: Kind = "affinity",
    *,
    sparse: bool = True,
    score: str = "combined",
    ids: Sequence[Any] | None = None,
    distance: bool | None = None,
    max_cells: int = 200_000_000,
) -> PrecomputedMatrix:
    """Bring a similarity table, or the local path of one, into memory as a symmetric matrix, with its rows' ids.

    A similarity s is the distance 1 − s (or the greatest score minus s, if that is above 1), and a
    distance d is the affinity exp(−d / mean d). A pair that the table lacks has the affinity 0 and, in a
    dense matrix, the greatest distance. `ids` sets the order, and can add vertices that are in no pair.
    `distance` says that the scores are distances, which a table of ours knows unless it has been through pandas.
    """
    kind, wanted = convert("kind", kind, Kind), Wanted("pairs", ("src", "dst"), (score,))
    if isinstance(table, str | os.PathLike):
        with EmbeddedRunner(Settings().task_bytes) as runner:
            table = runner.collect(Reader(runner).read(os.fspath(table), wanted, {score: False}))
    table = as_table(table, TITLE)
    distance = holds_distances(table, score) if distance is None else distance
    rows = _collect(table.dataset(wanted) if isinstance(table, MemoryTable) else table, score, max_cells)
    index = pd.Index(np.unique(np.concatenate([rows.src, rows.dst])) if ids is None else list(ids))
    if not sparse and len(index) ** 2 > max_cells:
        raise InputError(
            f"A dense matrix of {len(index):,} vertices passes max_cells ({max_cells:,}). Use sparse=True, or raise it."
        )
    src, dst, values = _symmetric(rows, index)

    top = 1.0 if distance else max(1.0, values.max(initial=0))
    if kind == "affinity":
        values = affinities(values, np.abs(values).sum() / max(1, len(values)) if distance else None)
        own, missing = top, 0.0
    else:
        values = np.maximum(values if distance else top - values, 0)
        own, missing = 0.0, values.max(initial=0 if distance else top)
    diagonal = np.arange(len(index))
    src, dst, values = (
        np.append(diagonal, src),
        np.append(diagonal, dst),
        np.append(np.full(len(index), own), values),
    )
    if not sparse:
        matrix = np.full((len(index), len(index)), missing)
        matrix[src, dst] = values
        return PrecomputedMatrix(matrix, index.to_numpy())
    # scikit-learn wants each row of distances in ascending order, with its zeros stored.
    order = np.lexsort((values if kind == "distance" else dst, src))
    bounds = offsets(np.bincount(src, minlength=len(index))).astype(np.int32)
    return PrecomputedMatrix(
        scipy_sparse.csr_matrix((values[order], dst[order].astype(np.int32), bounds), (len(index),) * 2),
        index.to_numpy(),
    )


def _collect(table: Dataset, score: str, max_cells: int) -> pd.DataFrame:
    rows = table.pick(TITLE, src="src", dst="dst", score=score).head(max_cells // ROW_CELLS + 1)
    if len(rows) * ROW_CELLS > max_cells:
        raise InputError(
            f"The table has more than the {max_cells // ROW_CELLS:,} rows that max_cells allows. "
            "Select fewer pairs, or raise it."
        )
    return rows


def _symmetric(rows: pd.DataFrame, index: pd.Index) -> tuple[Ints, Ints, Floats]:
    """Each pair in both directions, with the mean of its scores."""
    if not index.is_unique:
        raise InputError(f'The id "{index[index.duplicated()][0]}" is repeated in ids.')
    src, dst = index.get_indexer(rows.src), index.get_indexer(rows.dst)
    for stranger in [*rows.src[src < 0][:1], *rows.dst[dst < 0][:1]]:
        raise InputError(f'The table has the id "{stranger}", which is not in ids.')
    return symmetric(both_ways([range(len(index) + 1)], {"src": src, "dst": dst, "score": rows.score.to_numpy(float)}))
