"""The baselines of link prediction that use links alone: sums over the neighbours that two vertices share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, distinct, offsets, owners, pair_keys, spans
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.kernels.topk import Heaps, push_pairs
from hybridsim_spark.scoring.rules import Rules

PATH_BYTES = 100  # to gather and add up one path of two links
LEAST_PATHS = 10**6  # that a task follows at once, however little memory it has


def adamic_adar(degrees: Ints) -> Floats:
    return 1 / np.log(np.maximum(degrees, 2))


def resource_allocation(degrees: Ints) -> Floats:
    return 1 / degrees


@dataclass(frozen=True)
class CommonNeighbors:
    """Directions and weights play no part."""

    edges: Edges
    task_bytes: int
    worth: Callable[[Ints], Floats]  # of a common neighbour, from its degree

    def of_pairs(self, src: Ints, dst: Ints) -> Floats:
        """Score listed pairs, with 0 for those that share no neighbour."""
        scores = np.zeros(len(src))
        for span in spans(self.edges.degrees(src) + self.edges.degrees(dst), self._most_paths):
            shared = self._links(src[span]).multiply(self._links(dst[span])).tocsr()
            shared.data = self.worth(self.edges.degrees(shared.indices))
            scores[span] = shared.sum(axis=1)
        return scores

    def best(self, sources: Ints, rules: Rules, k: int) -> Ints:
        """The pair keys of each source's top k, among the allowed vertices that share a neighbour with it."""
        heaps = Heaps.empty(np.ones(len(sources), bool), min(k, rules.size), 0.0, np.float64)
        first, paths = self._first_steps(sources)
        for span in spans(paths, self._most_paths):
            steps = first[span]
            middles = distinct(steps.indices)
            scores = steps[:, middles] @ self._links(middles)
            rows, dst = span.start + owners(scores.indptr), scores.indices.astype(np.int32)
            allowed = rules.allow(sources[rows], dst)
            push_pairs(heaps, rows[allowed], dst[allowed], scores.data[allowed], False)
        rows, dst, _ = heaps.entries()
        return pair_keys(sources[rows], dst)

    @property
    def _most_paths(self) -> int:
        return max(self.task_bytes // PATH_BYTES, LEAST_PATHS)

    def _first_steps(self, sources: Ints) -> tuple[sparse.csr_array, Ints]:
        """Each neighbour's worth as (sources, n), and how many paths go on from each source's neighbours.

        If one source's paths would not fit a task, its neighbours of highest degree are left out.
        """
        links = self.edges.links(sources)
        rows, degrees = owners(links.indptr), self.edges.degrees(links.indices)
        order = np.lexsort((degrees, rows))
        paths = offsets(degrees[order])
        kept = order[paths[1:] - paths[links.indptr[rows]] <= self._most_paths]
        steps = sparse.csr_array((self.worth(degrees[kept]), (rows[kept], links.indices[kept])), links.shape)
        return steps, np.bincount(rows[kept], degrees[kept], len(sources))

    def _links(self, numbers: Ints) -> sparse.csr_array:
        links = self.edges.links(numbers)
        return sparse.csr_array((np.ones(links.nnz), links.indices, links.indptr), links.shape, copy=True)
