"""How many edges of the test fold the model finds, beside the methods that learn nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hybridsim_spark.core.arrays import Flags, Floats, Ints, numbers_in, split_keys
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold, count_found
from hybridsim_spark.recommending.features import View
from hybridsim_spark.recommending.folds import most_losing
from hybridsim_spark.recommending.model import Model
from hybridsim_spark.recommending.ranking import Ranking, by_chance
from hybridsim_spark.recommending.walks import ALIKE
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.scoring.common_neighbors import CommonNeighbors, adamic_adar, resource_allocation
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.rules import Rules, Sample
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search.exact import Exact

TESTED = 4000  # the most vertices
BY_LINKS = {"adamic_adar": adamic_adar, "resource_allocation": resource_allocation}


@dataclass(frozen=True)
class Losing:
    """A seeded sample of the vertices that lose a neighbour with a fold."""

    edges: Edges
    fold: Fold

    def hidden(self, numbers: Ints) -> Ints:
        sample = Sample(self.fold.seed + 1, TESTED / most_losing(self.edges))
        return self.fold.hides(self.edges, numbers[sample(numbers)])

    def __call__(self, numbers: Ints) -> Flags:
        return np.isin(numbers, split_keys(self.hidden(numbers))[0])


@dataclass(frozen=True)
class Trial:
    edges: Edges  # all of them
    fold: Fold
    view: View  # without that fold
    k: int

    def baselines(self, content_weight: float, runner: Runner) -> dict[str, Lists]:
        """The exact lists of the tested vertices."""
        exact, distance = Exact(self.view.graph, runner), self.view.graph.scorer.distance
        selections = (Selection(table, content_weight, distance, self.k) for table in ("content", "combined"))
        return {selection.table: exact.lists(self._rules, selection) for selection in selections}

    def report(self, model: Model, tables: dict[str, Lists], blocks: Sequence[range], runner: Runner) -> dict[str, Any]:
        """Each method's recall at k: the mean, over the tested vertices, of the share of their test edges found."""
        reads = [self.edges, self.view, tables]
        found = runner.map("find the test edges", partial(self._recalls, model, tables), blocks, reads=reads)
        recalls = {name: np.concatenate([block[name] for block in found]) for name in found[0]}
        count = len(recalls["learned"])
        means = {name: round(float(values.mean()), 6) if count else None for name, values in recalls.items()}
        return {"k": self.k, "vertices": count, "recall": means}

    @property
    def _rules(self) -> Rules:
        graph = self.view.graph
        share = min(TESTED, most_losing(self.edges)) / graph.size
        return Rules.everyone(graph.size, graph.edges).with_sources(Losing(self.edges, self.fold), share)

    def _recalls(self, model: Model, tables: dict[str, Lists], block: range) -> dict[str, Floats]:
        graph, rules = self.view.graph, self._rules
        hidden = Losing(self.edges, self.fold).hidden(numbers_in(block))
        tested, lost = np.unique(split_keys(hidden)[0], return_counts=True)
        more = tables["content"] if self.k > ALIKE else None
        found = {"learned": Ranking(self.view, model, rules, by_chance(self.k), more).lists(block).keys}
        found |= {name: lists.of(tested).keys for name, lists in tables.items()}
        for name, worth in BY_LINKS.items():
            found[name] = CommonNeighbors(graph.edges, graph.task_bytes, worth).best(tested, rules, self.k)
        return {name: count_found(tested, hidden, keys) / lost for name, keys in found.items()}
