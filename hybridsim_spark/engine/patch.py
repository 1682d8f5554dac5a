"""The unit of data that tasks work on."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from hybridsim_spark.arrays import Flags, Floats, Ints, distinct, positions_in
from hybridsim_spark.measures.scorer import Neighbourhoods, Scorer


@dataclass(frozen=True)
class Patch(Neighbourhoods):
    """Numbered vertices with their neighbourhoods.

    A *hub* is a vertex whose halo no task could hold. It has no shares. Instead, every vertex v
    carries neighbor(v, hub), which was added up piece by piece when the patches were made.
    """

    numbers: Ints  # ascending
    halo: Ints  # the numbers of the rows of content that follow the vertices' own
    is_source: Flags
    is_target: Flags
    barred: sparse.csr_array  # (vertices, n): the pairs that exclude_linked leaves out
    hubs: Ints  # all of the graph's, ascending
    to_hubs: Floats  # (vertices, hubs)

    def rows_of(self, numbers: Ints) -> Ints:
        if len(self) and self.numbers[-1] - self.numbers[0] == len(self) - 1:
            return numbers - self.numbers[0]
        return np.searchsorted(self.numbers, numbers)

    def restrict(self, rows: Ints) -> "Patch":
        """Keep some vertices, given as ascending rows, and only the halo that they need."""
        if len(rows) == len(self):
            return self
        shares = self.shares[rows]
        used = distinct(shares.indices)
        kept = np.concatenate([rows, used[positions_in(rows, used) == len(rows)]])
        places = np.empty(len(self.content), np.int32)
        places[kept] = np.arange(len(kept))
        return replace(
            self.bare(rows),
            content=self.content[kept],
            shares=sparse.csr_array((shares.data, places[shares.indices], shares.indptr), (len(rows), len(kept))),
            halo=np.concatenate([self.numbers, self.halo])[kept[len(rows) :]],
        )

    def bare(self, rows: Ints | slice | None = None) -> "Patch":
        """Keep some vertices, or all, without their neighbourhoods."""
        rows = slice(len(self)) if rows is None else rows
        numbers = self.numbers[rows]
        return Patch(
            self.content[rows], sparse.csr_array((len(numbers), len(numbers))), numbers, self.halo[:0],
            self.is_source[rows], self.is_target[rows], self.barred[rows], self.hubs, self.to_hubs[rows],
        )  # fmt: skip

    def seen_from(self, scorer: Scorer, queries: "Patch") -> tuple[Floats, Floats]:
        """Return content(q, t) and neighbor(q, t) for this patch's vertices t, as (t, q) arrays."""
        own, means = scorer.means(queries.own, self)
        rows, hubs = self.hubs_among(self.numbers)
        means[rows] = queries.to_hubs[:, hubs].T
        return own, means

    def pairs_from(self, scorer: Scorer, queries: "Patch", query_rows: Ints, rows: Ints) -> tuple[Floats, Floats]:
        """Like `seen_from`, for listed pairs."""
        own, means = scorer.pair_means(queries.own, query_rows, self, rows)
        if len(self.hubs):
            pairs, hubs = self.hubs_among(self.numbers[rows])
            means[pairs] = queries.to_hubs[query_rows[pairs], hubs]
        return own, means

    def hubs_among(self, numbers: Ints) -> tuple[Ints, Ints]:
        """Return where in `numbers` the hubs are, and which hubs they are."""
        found = positions_in(self.hubs, numbers)
        places = np.flatnonzero(found < len(self.hubs))
        return places, found[places]

    def eligible(self, targets: "Patch") -> Flags:
        """Mark the (own vertex, target) pairs that a table may hold."""
        allowed = (self.numbers[:, None] != targets.numbers) & self.is_source[:, None] & targets.is_target
        linked = self.barred.tocoo()
        columns = positions_in(targets.numbers, linked.col)
        present = columns < len(targets)
        allowed[linked.row[present], columns[present]] = False
        return allowed
