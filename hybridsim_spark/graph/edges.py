"""The edges, grouped by vertex."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Ints, offsets, owners
from hybridsim_spark.core.arrow import flatten
from hybridsim_spark.runtime.blocks import MOST_BLOCK_ROWS, ranges
from hybridsim_spark.runtime.storage import StoredTable

EDGE_BLOCK_BYTES = 8000  # for each vertex, as the degrees are not known yet


@dataclass(frozen=True)
class Edges:
    # By vertex: the `other` ends of its edges in ascending order, the `weight` of each in its neighbourhood,
    # and perhaps each one's `length`. A weight of 0 means "linked, but no neighbour".
    table: StoredTable
    count: int
    isolated: int  # vertices with no neighbour
    self_loops: int = 0
    dangling: int = 0
    missing_ids: tuple[str, ...] = ()  # the commonest ends that are no vertex

    @property
    def mean_degree(self) -> float:
        return 2 * self.count / len(self.table)

    def degrees(self, numbers: Ints) -> Ints:
        return self.table.lengths(numbers, "other")

    def links(self, numbers: Ints, column: str = "weight") -> sparse.csr_array:
        """A (numbers, n) matrix with an entry for each edge, even where its value is 0."""
        rows = self.table.take(numbers, ["other", column])
        (bounds, others), values = flatten(rows["other"]), flatten(rows[column])[1]
        return sparse.csr_array((values, others, bounds.astype(np.int32)), (len(numbers), len(self.table)))

    def shares(self, numbers: Ints) -> sparse.csr_array:
        """Rows of P: each neighbour's share of the mean, as (numbers, n). A vertex with none has itself."""
        links = self.links(numbers)
        kept = links.data > 0
        rows, others, weights = owners(links.indptr)[kept], links.indices[kept], links.data[kept]
        totals, counts = np.bincount(rows, weights, len(numbers)), np.bincount(rows, minlength=len(numbers))
        places = offsets(counts)[:-1][counts == 0]
        entries = np.insert(weights / totals[rows], places, 1.0), np.insert(others, places, numbers[counts == 0])
        return sparse.csr_array((*entries, offsets(np.maximum(counts, 1)).astype(np.int32)), links.shape)


def edge_blocks(size: int, task_bytes: int) -> list[range]:
    return ranges(
        size, min(max(math.ceil(size / 8), 4096), MOST_BLOCK_ROWS * 2, max(32, task_bytes // EDGE_BLOCK_BYTES))
    )
