"""How many edges of the test fold the model finds, beside the methods that learn nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hybridsim_spark.core.arrays import (
    Flags,
    Floats,
    Ints,
    numbers_in,
    offsets,
    owners,
    pair_keys,
    renumbered,
    run_bounds,
    spans,
)
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.recommending.features import View
from hybridsim_spark.recommending.folds import arcs_in, most_losing
from hybridsim_spark.recommending.model import Model
from hybridsim_spark.recommending.ranking import Ranking, by_chance
from hybridsim_spark.recommending.walks import ALIKE, product, self_and_linked
from hybridsim_spark.runtime.spark.tasks import Tasks
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.rules import Rules, Sample
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search.exact import Exact

TESTED = 4000  # the most vertices
PATH_BYTES = 100  # to gather and add up one path of two links

# What a common neighbour of some degree is worth.
COMMON_NEIGHBOURS: dict[str, Callable[[Ints], Floats]] = {
    "adamic_adar": lambda degrees: 1 / np.log(np.maximum(degrees, 2)),
    "resource_allocation": lambda degrees: 1 / degrees,
}


@dataclass(frozen=True)
class Trial:
    edges: Edges  # all of them
    fold: Fold
    view: View  # without that fold
    k: int

    def baselines(self, content_weight: float, tasks: Tasks) -> dict[str, Lists]:
        """The exact lists of the tested vertices."""
        exact, distance = Exact(self.view.graph, tasks), self.view.graph.scorer.distance
        selections = (Selection(table, content_weight, distance, self.k) for table in ("content", "combined"))
        return {selection.table: exact.lists(self._rules, selection) for selection in selections}

    def report(self, model: Model, tables: dict[str, Lists], blocks: Sequence[range], tasks: Tasks) -> dict[str, Any]:
        """Each method's recall at k: the mean, over the tested vertices, of the share of their test edges found."""
        found = tasks.run("find the test edges", partial(self._recalls, model, tables), blocks)
        recalls = {name: np.concatenate([block[name] for block in found]) for name in found[0]}
        count = len(recalls["learned"])
        means = {name: round(float(values.mean()), 6) if count else None for name, values in recalls.items()}
        return {"k": self.k, "vertices": count, "recall": means}

    @property
    def _rules(self) -> Rules:
        graph = self.view.graph
        return Rules.everyone(graph.size, graph.edges).with_sources(
            self._tested, min(TESTED, most_losing(self.edges)) / graph.size
        )

    def _hidden(self, numbers: Ints) -> tuple[Ints, Ints]:
        return arcs_in(
            self.edges, numbers[Sample(self.fold.seed + 1, TESTED / most_losing(self.edges))(numbers)], self.fold
        )

    def _tested(self, numbers: Ints) -> Flags:
        return np.isin(numbers, self._hidden(numbers)[0])

    def _recalls(self, model: Model, tables: dict[str, Lists], block: range) -> dict[str, Floats]:
        src, dst = self._hidden(numbers_in(block))
        bounds = run_bounds(src)
        tested, more = src[bounds[:-1]], tables["content"] if self.k > ALIKE else None
        found = {"learned": Ranking(self.view, model, self._rules, by_chance(self.k), more).lists(block).keys}
        found |= {name: lists.of(tested).keys for name, lists in tables.items()}
        for name, worth in COMMON_NEIGHBOURS.items():
            found[name] = np.concatenate([np.empty(0, np.int64), *self._by_common_neighbours(tested, worth)])
        hits = {name: np.isin(pair_keys(src, dst), keys) for name, keys in found.items()}
        return {name: np.bincount(owners(bounds), hit, len(tested)) / np.diff(bounds) for name, hit in hits.items()}

    def _by_common_neighbours(self, numbers: Ints, worth: Callable[[Ints], Floats]) -> Iterator[Ints]:
        """Exact, unless one vertex's paths would not fit a task: then its neighbours of highest degree are left out."""
        graph = self.view.graph
        links, most = graph.edges.links(numbers), max(graph.task_bytes // PATH_BYTES, 10**6)
        rows, degrees = owners(links.indptr), graph.edges.degrees(links.indices)
        order = np.lexsort((degrees, rows))
        paths = offsets(degrees[order])
        kept = order[paths[1:] - paths[links.indptr[rows]] <= most]
        bounds = offsets(np.bincount(rows[kept], minlength=len(numbers)))
        for span in spans(np.bincount(rows[kept], degrees[kept], len(numbers)), most):
            own, entries = numbers[span], kept[bounds[span.start] : bounds[span.stop]]
            middles, places = renumbered(links.indices[entries], graph.size)
            left = SparseRows.build(offsets(np.diff(bounds)[span]), places, worth(degrees[entries]))
            onward = graph.edges.links(middles)
            right = SparseRows.build(onward.indptr, onward.indices)
            best = product(left, right, min(self.k, graph.size), self_and_linked(graph.edges, own))
            yield pair_keys(own[owners(best.bounds)], best.columns)
