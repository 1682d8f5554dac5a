"""How many held-out rows the model finds, of known items and of new ones, beside the methods that learn nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints, distinct, numbers_in, split_keys
from hybridsim_spark.recommending.features import Sources, best_keys, degrees_at
from hybridsim_spark.recommending.model import Model
from hybridsim_spark.recommending.trial import Losing, Recalls, mean_recalls, recalls_of
from hybridsim_spark.recommending.user_views import UserView
from hybridsim_spark.runtime.runner import Runner


@dataclass(frozen=True)
class UserTrial:
    view: UserView  # without the test fold
    model: Model
    k: int
    seed: int
    in_time: bool

    def report(self, blocks: Sequence[range], runner: Runner) -> dict[str, Any]:
        """Each method makes one list for a user. Its recall is given for all hidden items, the known and the new."""
        found = runner.map("find the test rows", self._recalls, blocks, reads=[self])
        everything, known, new = (mean_recalls(parts, "users") for parts in zip(*found, strict=True))
        return {"k": self.k, **everything, "known_items": known, "new_items": new}

    def _recalls(self, block: range) -> list[Recalls]:
        view = self.view
        hidden = Losing(view, self.seed).hidden(numbers_in(block))
        hidden = hidden[degrees_at(view.edges, split_keys(hidden)[0]) > 0]  # nothing is known of the other users
        lists = [self._lists(sources) for sources in view.batches(distinct(split_keys(hidden)[0]))]
        methods = ["learned", "popularity", "item_cosine", *(["content"] if view.content else [])]
        found = {name: np.concatenate([hidden[:0], *(own[name] for own in lists)]) for name in methods}
        is_new = degrees_at(view.edges, split_keys(hidden)[1]) == 0
        return [recalls_of(wanted, found) for wanted in (hidden, hidden[~is_new], hidden[is_new])]

    def _lists(self, sources: Sources) -> dict[str, Ints]:
        view, keys = self.view, sources.candidates
        scored = {
            "learned": (keys, self.model.log_odds(sources.describe(keys))),
            "popularity": sources.reached([len(view.walks)]),
            "item_cosine": sources.reached([view.walks.index(("had", "cosine"))]),
        }
        if view.content:
            keys, _ = sources.reached([view.walks.index(("had", step)) for step in ("alike", "alike_new")])
            src, dst = split_keys(keys)
            means = view.content_means(sources.numbers, np.searchsorted(sources.numbers, src), dst)
            scored["content"] = keys, -means if view.content.scorer.distance else means
        return {name: self._best(*pairs) for name, pairs in scored.items()}

    def _best(self, keys: Ints, scores: Floats) -> Ints:
        """An item with no row at all is left out, as it could never count as found. Only time shows it unwanted."""
        judged = self.in_time | (degrees_at(self.view.known, split_keys(keys)[1]) > 0)
        return best_keys(keys[judged], scores[judged], self.k)
