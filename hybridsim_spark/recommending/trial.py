"""How many edges of the test fold the model finds, beside the methods that learn nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hybridsim_spark.core.arrays import Flags, Floats, Ints, distinct, numbers_in, split_keys
from hybridsim_spark.graph.holdout import count_found
from hybridsim_spark.recommending.features import View
from hybridsim_spark.recommending.model import Model
from hybridsim_spark.recommending.ranking import Ranking, by_chance, keys_in
from hybridsim_spark.recommending.views import LinkView
from hybridsim_spark.recommending.walks import ALIKE
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.scoring.common_neighbors import CommonNeighbors, adamic_adar, resource_allocation
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search.exact import Exact

TESTED = 4000  # the most vertices
BY_LINKS = {"adamic_adar": adamic_adar, "resource_allocation": resource_allocation}

Recalls = dict[str, Floats]


@dataclass(frozen=True)
class Losing:
    """A seeded sample of the sources that have lost a neighbour in a view."""

    view: View
    seed: int

    def hidden(self, numbers: Ints) -> Ints:
        return self.view.hidden(numbers[self.view.losing(TESTED, self.seed + 1)(numbers)])

    def __call__(self, numbers: Ints) -> Flags:
        return np.isin(numbers, split_keys(self.hidden(numbers))[0])


def recalls_of(hidden: Ints, found: Mapping[str, Ints]) -> Recalls:
    """By method, the share of each source's hidden pair keys that it has found."""
    tested, lost = np.unique(split_keys(hidden)[0], return_counts=True)
    return {name: count_found(tested, hidden, keys) / lost for name, keys in found.items()}


def mean_recalls(parts: Sequence[Recalls], counted: str) -> dict[str, Any]:
    recalls = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    count = len(recalls["learned"])
    means = {name: round(float(values.mean()), 6) if count else None for name, values in recalls.items()}
    return {counted: count, "recall": means}


@dataclass(frozen=True)
class Trial:
    view: LinkView  # without the test fold
    k: int
    seed: int

    def baselines(self, content_weight: float, runner: Runner) -> dict[str, Lists]:
        """The exact lists of the tested vertices."""
        exact, distance = Exact(self.view.graph, runner), self.view.graph.scorer.distance
        selections = (Selection(table, content_weight, distance, self.k) for table in ("content", "combined"))
        return {selection.table: exact.lists(self._rules, selection) for selection in selections}

    def report(self, model: Model, tables: dict[str, Lists], blocks: Sequence[range], runner: Runner) -> dict[str, Any]:
        """Each method's recall at k: the mean, over the tested vertices, of the share of their test edges found."""
        found = runner.map("find the test edges", partial(self._recalls, model, tables), blocks, reads=[self, tables])
        return {"k": self.k, **mean_recalls(found, "vertices")}

    @property
    def _rules(self) -> Rules:
        view = self.view
        share = min(TESTED, view.most_losing) / len(view.sources)
        return Rules.everyone(len(view.sources), view.edges).with_sources(Losing(view, self.seed), share)

    def _recalls(self, model: Model, tables: dict[str, Lists], block: range) -> Recalls:
        graph, rules = self.view.graph, self._rules
        hidden = Losing(self.view, self.seed).hidden(numbers_in(block))
        tested = distinct(split_keys(hidden)[0])
        more = partial(keys_in, tables["content"]) if self.k > ALIKE else None
        found = {"learned": Ranking(self.view, model, rules, by_chance(self.k), more).lists(tested).keys}
        found |= {name: keys_in(lists, tested) for name, lists in tables.items()}
        for name, worth in BY_LINKS.items():
            found[name] = CommonNeighbors(graph.edges, graph.task_bytes, worth).best(tested, rules, self.k)
        return recalls_of(hidden, found)
