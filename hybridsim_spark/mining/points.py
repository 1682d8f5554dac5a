"""A dense vector for each vertex, stored, and the edge join that multiplies them by a graph."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, renumbered
from hybridsim_spark.graph.corpus import vertex_blocks
from hybridsim_spark.measures.products import as_columns, rectangle
from hybridsim_spark.runtime.blocks import ranges
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.costs import SKEW

CELL_BYTES = 64  # the working memory for one number of a block's vectors


def point_blocks(size: int, width: int, entries: int, task_bytes: int) -> list[range]:
    """For vectors of that width, and a graph of so many entries. They do not depend on the cores, so nor do sums."""
    fitting = max(32, int(task_bytes / (CELL_BYTES * (1 + width + SKEW * entries / size))))
    return ranges(size, min(fitting, len(vertex_blocks(size, 0, task_bytes)[0])))


def stored(rows: Floats) -> Part:
    return Part.write(as_columns(rows))


@dataclass(frozen=True)
class Points:
    table: StoredTable
    width: int

    @classmethod
    def of(cls, parts: Iterable[Part], width: int) -> "Points":
        return cls(StoredTable.of(parts), width)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, numbers: Ints) -> Floats:
        return rectangle(self.table.take(numbers)["weights"], self.width)

    def weighted_sums(self, links: sparse.csr_array, task_bytes: int) -> Floats:
        """Return (rows, n) links times these points. The other ends are gathered a few at a time, so any hub fits."""
        others, places = renumbered(links.indices, len(self))
        by_end = sparse.csr_array((links.data, places, links.indptr), (links.shape[0], len(others))).tocsc()
        sums, step = np.zeros((links.shape[0], self.width)), max(32, task_bytes // (CELL_BYTES * self.width))
        for start in range(0, len(others), step):
            sums += by_end[:, start : start + step] @ self[others[start : start + step]]
        return sums
