"""Short walks from each vertex, whose steps follow a link or go to a vertex of like content.

Each step is a sparse product that is cut to its greatest values, so no vertex costs more than a fixed amount.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, offsets, owners, places_in, renumbered
from hybridsim_spark.core.arrow import flatten, lists
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.walks import one_each, product
from hybridsim_spark.runtime.storage import Part, StoredTable

MOST_LINKS = 2048  # that a walk may leave a vertex by, to find common neighbours
FEW_LINKS = 256  # on any other step
ALIKE = 20  # the vertices of closest content that it may go to
REACH = 128  # the ends that a walk keeps
FRONTIER = 32  # those of them that a longer walk goes on from
POPULAR = 32

# Along any link; along one in proportion to its direction and weight; or to a vertex of like content.
Step = Literal["link", "arc", "alike"]


class Walk(NamedTuple):
    steps: tuple[Step, ...]
    damping: float  # before the last step, what has reached a vertex is divided by this power of its degree


# A walk of three steps or more goes on from the last one above it that has all its other steps.
WALKS = (
    Walk(("alike",), 0),
    Walk(("link", "link"), 0.25),  # much like Adamic–Adar
    Walk(("link", "link"), 1),  # resource allocation
    Walk(("link", "link", "link"), 0.5),
    Walk(("link", "link", "link", "link"), 1),
    Walk(("link", "link", "alike"), 0),
    Walk(("link", "alike"), 0.5),
    Walk(("link", "alike", "link"), 0.5),
    Walk(("alike", "link"), 0.5),  # collaborative filtering
    Walk(("alike", "link", "link"), 1),
    Walk(("arc", "arc"), 0),
    Walk(("link", "link", "arc"), 0),
    Walk(("alike", "arc"), 0),
)


class Ends(NamedTuple):
    """Where one walk ends, with a row for each start."""

    rows: SparseRows
    may_be_new: bool = False  # can its last step lead to a vertex with no edge?


Popular = list[tuple[int, int]]  # the greatest degrees, negated, with their vertices


class Capped(NamedTuple):
    rows: Part  # by vertex: its `degree` and `mean_weight`, its first links, and the first few's `share` of the weight
    popular: Popular


def capped_links(edges: Edges, block: range) -> Capped:
    """A hub keeps its links to the vertices of highest degree, which are the likeliest to gain another."""
    links = edges.links(numbers_in(block))
    rows, degrees = owners(links.indptr), np.diff(links.indptr)
    totals = np.bincount(rows, links.data, len(block))
    order = np.lexsort((-edges.degrees(links.indices), rows))
    places = places_in(links.indptr)

    def first(most: int, values: np.ndarray) -> pa.ListArray:
        return lists(offsets(np.minimum(degrees, most)), values[order[places < most]])

    columns = {f"first_{most}": first(most, links.indices) for most in (FEW_LINKS, MOST_LINKS)}
    columns["share"] = first(FEW_LINKS, links.data / np.where(totals, totals, 1)[rows])
    part = Part.write(pa.record_batch({**columns, "degree": degrees, "mean_weight": totals / np.maximum(degrees, 1)}))
    return Capped(part, most_popular(block, degrees, POPULAR))


@dataclass(frozen=True)
class Walks:
    edges: Edges
    links: StoredTable  # as `capped_links` makes them
    popular: Popular
    alike: StoredTable  # by vertex: lists of `dst` and `content`, closest first
    weighted: bool  # do directions or weights say more than the bare links?

    @classmethod
    def of(cls, edges: Edges, blocks: Sequence[Capped], alike: StoredTable, *, weighted: bool) -> "Walks":
        popular = sorted(vertex for block in blocks for vertex in block.popular)[:POPULAR]
        return cls(edges, StoredTable.of(block.rows for block in blocks), popular, alike, weighted)

    def ends(self, numbers: Ints) -> list[Ends]:
        """For each walk, a row for each start: how much reaches the vertices that it is not linked to.

        The last is no walk, but the degrees of the most linked vertices.
        """
        excluded, itself = self_and_linked(self.edges, numbers), one_each(numbers)
        found, reached = [], dict[tuple[Step, ...], SparseRows]()
        for steps, damping in (walk for walk in WALKS if self.weighted or "arc" not in walk.steps):
            most = MOST_LINKS if steps == ("link", "link") else FEW_LINKS
            if len(steps) > 2:
                frontier = product(one_each(np.arange(len(numbers))), reached[steps[:-1]], FRONTIER)
            else:
                frontier = self._rows(steps[0], numbers, FEW_LINKS) if len(steps) == 2 else itself
            reached[steps] = self._step(frontier, steps[-1], most, damping, excluded)
            found.append(Ends(reached[steps], may_be_new=steps[-1] == "alike"))
        return [*found, Ends(popular_ends(self.popular, excluded, POPULAR))]

    def column(self, numbers: Ints, name: str) -> Floats:
        return self.links.values(numbers, name)

    def _step(self, frontier: SparseRows, step: Step, most: int, damping: float, excluded: SparseRows) -> SparseRows:
        members, places = renumbered(frontier.columns, len(self.links))
        values = (np.maximum(self.column(members, "degree"), 1.0) ** -damping)[places]
        values = values * frontier.values if frontier.values.size else values
        return product(
            SparseRows.build(frontier.bounds, places, values), self._rows(step, members, most), REACH, excluded
        )

    def _rows(self, step: Step, numbers: Ints, most: int) -> SparseRows:
        if step == "alike":
            return by_rank(self.alike, numbers)
        rows = self.links.take(numbers, [f"first_{most}", *["share"] * (step == "arc")])
        return SparseRows.build(*flatten(rows[0]), flatten(rows[1])[1] if step == "arc" else None)


def most_popular(block: range, degrees: Ints, count: int) -> Popular:
    return [(-int(degrees[row]), block[row]) for row in np.argsort(-degrees, kind="stable")[:count]]


def popular_ends(popular: Popular, excluded: SparseRows, keep: int) -> SparseRows:
    """The same degrees for every start, but for its excluded vertices."""
    negated, vertices = np.array(popular).T
    degrees = SparseRows.build(np.array([0, len(vertices)]), vertices, -negated)
    return product(one_each(np.zeros(len(excluded.bounds) - 1, np.int32)), degrees, keep, excluded)


def by_rank(alike: StoredTable, numbers: Ints) -> SparseRows:
    """Lists of closest content, weighted by reciprocal rank, which means the same under any measure."""
    bounds, others = flatten(alike.take(numbers, ["dst"])["dst"])
    return SparseRows.build(bounds, others, 1 / (3 + places_in(bounds)))


def closest_scores(alike: StoredTable, numbers: Ints) -> Floats:
    """Each vertex's best content score with any other, or 0."""
    bounds, scores = flatten(alike.take(numbers, ["content"])["content"])
    return np.where(np.diff(bounds), np.append(scores, 0)[bounds[:-1]], 0)


def self_and_linked(edges: Edges, numbers: Ints) -> SparseRows:
    bounds, others = flatten(edges.table.take(numbers, ["other"])["other"])
    return SparseRows.build(bounds + np.arange(len(bounds)), np.insert(others, bounds[:-1], numbers))
