"""Buckets for matches on common tokens, which no token's bucket could hold.

Such matches fall mostly on the few vertices that lie nearest the mean of all: the hubness of Radovanović, Nanopoulos
and Ivanović (2010). And they reach the lists mostly of sources that are central too, and have no better partners.
So each source meets the most central targets: the more of them, the greater its *need*, which is its own centrality
over its k-th score.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from scipy import sparse

from hybridsim_spark.core.arrays import NOISE, Floats, Ints, distinct, numbers_in
from hybridsim_spark.measures.products import SparseProduct
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Encoded, Graph, Term
from hybridsim_spark.scoring.routes import Route
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.scoring.shortlists import Proposals, Shortlisting
from hybridsim_spark.search.tokens import SKETCH

# From each quantile of need on, the central targets that a source meets, as a multiple of the mean.
NEED_TIERS = {0.0: 0.15, 0.625: 1.2, 0.875: 4.85}
MOST_CENTRAL = 64_000  # on average; they then cost about as much as a first round
CENTRAL_PRICE = 0.02  # the recall that so much work would add in other passes
SAMPLED, COMMONEST = 20_000, 1024  # sketches for their mean, and its tokens that count


@dataclass(frozen=True)
class CentralTargets:
    sketches: Graph  # whose content score is the proxy
    rules: Rules
    needs: StoredTable  # by vertex; NaN where it is no source
    cuts: Floats  # the needs that part the tiers of NEED_TIERS, ascending
    targets: Part  # the most central first

    name = "central targets"

    @classmethod
    def rank(
        cls,
        graph: Graph,
        tables: list[StoredTable],
        rules: Rules,
        selection: Selection,
        lists: Lists,
        runner: Runner,
        blocks: list[range],
    ) -> "CentralTargets":
        """`tables` has the sketches of each space."""
        terms = (
            Term(1.0, table, SparseProduct(space, signed=True, longest=SKETCH))
            for space, table in zip(graph.scorer.spaces, tables, strict=True)
            if not space.dense
        )
        sketches = Graph(Encoded(tuple(terms)), graph.edges, graph.task_bytes)
        centre, least = runner.call("average the sketches", _centre, sketches, rules)
        rate = partial(_rate, sketches, centre, least, rules, selection, lists)
        own = [OwnBlock(table) for table in (*tables, lists.table)]
        rated = runner.map("rate the vertices", rate, blocks, reads=[*own, *rules.of_own_block])
        needs, samples, central = zip(*rated, strict=True)
        cuts = np.nanquantile(np.concatenate([[0], *samples]), list(NEED_TIERS)[1:])
        targets = runner.call("rank the targets", _rank, StoredTable.of(central), _most_targets(graph.size))
        return cls(sketches, rules, StoredTable.of(needs), cuts, targets)

    def propose(self, mean_targets: int, depth: int, proposals: Proposals, numbers: Ints) -> Iterator[pa.RecordBatch]:
        route = Route("content", self.sketches, Blend(content=1.0), narrow=True)
        shortlisting = Shortlisting(route, self.rules, Selection("content", 1.0, False, depth), depth, proposals)
        ranked, step = self.targets.read()["number"].to_numpy(), self.sketches.capacity(0.15)
        reach = np.minimum(self._reach(mean_targets, numbers), len(ranked))
        for count in distinct(reach):
            for start in range(0, count, step):
                yield from shortlisting.propose(numbers[reach == count], ranked[:count][start : start + step], False)

    def _reach(self, mean_targets: int, numbers: Ints) -> Ints:
        needs = self.needs.values(numbers, "need")
        factors = np.array(list(NEED_TIERS.values()))[np.searchsorted(self.cuts, needs)]
        return np.where(np.isnan(needs), 0, np.ceil(mean_targets * factors)).astype(np.int64)


def _weights(sketches: Graph, numbers: Ints) -> sparse.csr_array:
    rows = sparse.hstack(sketches.scorer.vectors(sketches.content[numbers]), "csr")
    return sparse.csr_array((abs(rows.data), rows.indices, rows.indptr), rows.shape)


def _centre(sketches: Graph, rules: Rules) -> tuple[sparse.coo_array, float]:
    """The root of the mean sketch. It weighs a token nearly as its spread does, and the best of many is far out.

    Also return a centrality that about twice as many targets reach as any source will meet.
    """
    sample = distinct(np.linspace(0, sketches.size - 1, min(SAMPLED, sketches.capacity())).astype(np.int32))
    mean = (weights := _weights(sketches, sample)).mean(axis=0)
    tokens = np.argsort(-mean, kind="stable")[:COMMONEST]
    centre = sparse.coo_array((np.sqrt(mean[tokens]), (np.zeros_like(tokens), tokens)), (1, len(mean)))
    ranked = -np.sort(-(weights @ centre.toarray()[0]) * rules.roles(sample, with_links=False).is_target)
    place = 10 + 2 * len(sample) * _most_targets(sketches.size) // sketches.size
    return centre, float(ranked[place]) if place < len(ranked) else 0.0


def _rate(
    sketches: Graph,
    centre: sparse.coo_array,
    least: float,
    rules: Rules,
    selection: Selection,
    lists: Lists,
    block: range,
) -> tuple[Part, Floats, Part]:
    """Return a block's needs, a sample of them, and its targets that are central enough."""
    numbers = numbers_in(block)
    centrality, roles = _weights(sketches, numbers) @ centre.toarray()[0], rules.roles(numbers, with_links=False)
    kth = selection.kth(block, lists.of(block), -np.inf) + selection.distance  # as a similarity
    need = np.where(roles.is_source & (centrality > 0), centrality / np.maximum(kth, NOISE), np.nan)
    central = pa.record_batch({"number": numbers, "centrality": centrality})
    central = central.filter(roles.is_target & (centrality >= least) & (centrality > 0))
    return (
        Part.write(pa.record_batch({"need": need})),
        need[:: 1 + sketches.size // SAMPLED].copy(),
        Part.write(central),
    )


def _rank(central: StoredTable, most: int) -> Part:
    order = np.argsort(-central.column("centrality"), kind="stable")[:most]
    return Part.write(pa.record_batch({"number": central.column("number")[order]}))


def _most_targets(size: int) -> int:
    return math.ceil(target_counts(size)[-1] * max(NEED_TIERS.values()))


def target_counts(size: int) -> list[int]:
    """How many a source might meet on average, from few to many."""
    return [math.ceil(min(MOST_CENTRAL, size / 8) / 1.5**step) for step in range(9, -1, -1)]


def worthwhile(counts: list[int], gains: list[float], enough: list[bool]) -> int | None:
    """The place of the least count of central targets that is enough, or else of the one that pays best, if any."""
    profits = [gain - CENTRAL_PRICE * (0.5 + count / MOST_CENTRAL) for count, gain in zip(counts, gains, strict=True)]
    return enough.index(True) if any(enough) else profits.index(max(profits)) if max(profits) > 0 else None
