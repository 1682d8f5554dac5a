"""Neighbour expansion, as in NN-descent (Dong, Charikar and Li, 2011): a partner's partners are likely partners."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, draws, frozen, numbers_in, offsets, owners, pair_keys, renumbered
from hybridsim_spark.core.arrow import flatten
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.buckets import heaviest
from hybridsim_spark.kernels.products import sparse_means
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.shortlists import UNRANKED, Proposals

LEADS = 12  # the most partners, and the most neighbours, that a vertex is followed along
LINK_WEIGHT = 0.15  # of a step along an edge; a step to a partner weighs 1 / (2 + its rank)
PATHS_AT_A_TIME = 8_000_000


@dataclass(frozen=True)
class Expansion:
    lists: Lists
    edges: Edges | None  # for a hybrid score, edges lead to partners too
    rules: Rules
    selection: Selection
    limit: int  # new candidates for each vertex
    seed: int
    proposals: Proposals

    def propose(self, block: range) -> Iterator[pa.RecordBatch]:
        if self.selection.closeness.symmetric:  # reverse neighbours
            known = self.lists.of(block)
            kept = self.rules.allow(known.dst, known.src)
            side, values = (0, self.selection.closeness(known)[kept]) if self.selection.k else (UNRANKED, None)
            yield from self.proposals.of(known.dst[kept], known.src[kept], side, values)
        # Under a threshold a list may be far longer than its leads, and the second step takes it whole.
        reach = LEADS if self.selection.k else self.limit
        step = max(
            1, PATHS_AT_A_TIME // (2 * LEADS * (LEADS + min(reach, 2 * self.lists.rows // max(1, self.lists.sources))))
        )
        sources = numbers_in(block)[self.rules.roles(numbers_in(block), with_links=False).is_source]
        for start in range(0, len(sources), step):
            numbers = sources[start : start + step]
            middles, (first,) = _narrowed(self._steps(numbers, LEADS))
            ends, (second, partners) = _narrowed(self._steps(middles, reach), self._partners(numbers))
            paths = sparse_means(second, first)
            src, dst = numbers[owners(paths.indptr)], ends[paths.indices]
            # Noise, so that the next pass does not try the same candidates again.
            paths.data *= self.rules.allow(src, dst) * (0.5 + draws(pair_keys(src, dst), self.seed))
            paths = paths - paths.multiply(partners > 0)
            bounds, places, _ = _heaviest(paths, self.limit)
            yield from self.proposals.of(numbers[owners(bounds)], ends[places])

    def _partners(self, numbers: Ints) -> sparse.csr_array:
        bounds, dst = flatten(self.lists.table.take(numbers, ["dst"])["dst"])
        ranks = np.arange(len(dst)) - np.repeat(bounds[:-1], np.diff(bounds))
        weights = 1 / (2 + ranks) if self.selection.k else 0.1 + 0.2 * draws(ranks + dst, self.seed)
        return sparse.csr_array((weights, dst.copy(), bounds.astype(np.int32)), (len(numbers), self.rules.size))

    def _steps(self, numbers: Ints, most: int) -> sparse.csr_array:
        steps = sampled(self._partners(numbers), most)
        if self.edges:
            links = self.edges.links(numbers)
            chances = 0.5 + draws(pair_keys(numbers[owners(links.indptr)], links.indices), self.seed)
            weights = LINK_WEIGHT * chances * (links.data > 0)
            linked = sampled(sparse.csr_array((weights, links.indices, links.indptr), links.shape), LEADS)
            steps = steps.sorted_indices() + linked.sorted_indices()  # unsorted, SciPy would take room for n columns
        return steps


def _narrowed(*matrices: sparse.csr_array) -> tuple[Ints, list[sparse.csr_array]]:
    """Return the vertices that some column holds, and the matrices with only those columns."""
    held, places = renumbered(np.concatenate([matrix.indices for matrix in matrices]), matrices[0].shape[1])
    parts = zip(matrices, np.split(places, np.cumsum([matrix.nnz for matrix in matrices])), strict=False)
    return held, [sparse.csr_array((old.data, new, old.indptr), (old.shape[0], len(held))) for old, new in parts]


def _heaviest(matrix: sparse.csr_array, most: int) -> tuple[Ints, Ints, Floats]:
    if not matrix.nnz:
        return offsets(np.zeros(matrix.shape[0], int)), matrix.indices, matrix.data
    return heaviest(SparseRows.of(matrix), frozen(np.empty(0)), most)


def sampled(matrix: sparse.csr_array, most: int) -> sparse.csr_array:
    """Keep the heaviest entries of each row."""
    bounds, columns, values = _heaviest(matrix, most)
    return sparse.csr_array((values.astype(np.float64), columns, bounds.astype(np.int32)), matrix.shape)
