"""Items for each user: hide some rows and some whole items, learn to find them, and then rank on the whole log."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from hybridsim_spark.core.arrays import Ints, numbers_in, owners, pair_keys
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.interactions import Interactions
from hybridsim_spark.graph.joining import join_known_ids
from hybridsim_spark.measures.network import SharedUsers
from hybridsim_spark.pipeline import Job, Result
from hybridsim_spark.recommending.features import CANDIDATES
from hybridsim_spark.recommending.histories import ALIKE, ALIKE_DEPTH, POPULAR, Content
from hybridsim_spark.recommending.model import ByVotes, Training
from hybridsim_spark.recommending.ranking import Listed, Ranking, ScoreOnly, by_chance
from hybridsim_spark.recommending.user_rules import UserRules
from hybridsim_spark.recommending.user_trial import UserTrial
from hybridsim_spark.recommending.user_views import UserView, user_views
from hybridsim_spark.recommending.views import ContentLists
from hybridsim_spark.recommending.votes import LEAST_VOTE
from hybridsim_spark.recommending.walks import Popular, by_rank, most_popular, popular_ends, self_and_linked
from hybridsim_spark.runtime.storage import StoredTable
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.two_sided import TwoSided

log = logging.getLogger(__name__)


class ForUsers(TwoSided, ScoreOnly):
    """A table of users, items and a `score`."""


def items_for_users(job: Job, k: int) -> Result:
    settings, runner, interactions = job.settings, job.runner, job.corpus.interactions
    assert interactions
    sides, blocks = interactions.sides, interactions.blocks(interactions.sides.src)
    # Before the long work, as they refuse ids that no user or item has.
    listed, rules = _listed(job, interactions), UserRules.of(job, interactions)

    # `shared_users` has seen the hidden rows, and the walks follow users anyway.
    fields = tuple(field for field in job.fields if not isinstance(field.measure, SharedUsers))
    content = ContentLists.of(replace(job, fields=fields or job.fields), ALIKE_DEPTH)
    alike = Content(content.graph, content.alike.lists.table) if fields else None
    whole, tested, *views = user_views(job, interactions, alike)
    training = Training(views, settings.seed)
    notes: dict[str, Any] = {"ranked_by": "walks", "held_out": None}
    if model := training.model(blocks, runner):
        with runner.step("held-out recall"):
            held_out = UserTrial(tested, model, k, settings.seed, bool(settings.time)).report(blocks, runner)
        notes = {"ranked_by": "learned", "training": training.notes(model), "held_out": held_out}
    else:
        log.warning("There are too few interactions to learn from, so the score is the walks' vote.")
        whole = replace(whole, votes=(1.0,) * len(whole.walks) + (LEAST_VOTE,) * len(whole.histories.popular))

    selection = by_chance(k if listed is None else None, settings.threshold)
    with runner.step("recommendations"):
        if listed is None:
            narrowed = rules.items.table or rules.items.linked or k > CANDIDATES / 2
            more = _Allowed.of(whole, content, rules.items, k) if narrowed else None
            ranking = Ranking(whole, model or ByVotes(), rules, selection, more)
            lists = ranking.stored(content.graph, rules.users.sources, runner)
        else:
            lists = Listed.stored(listed, whole, model or ByVotes(), 1, content.graph, runner)
    layout = ForUsers(selection, 1.0, sides=sides, shown={"dst": sides.dst.names_of(settings.show)})
    return Result(lists, layout, notes | {"content_lists": content.alike.notes if fields else None})


def _listed(job: Job, interactions: Interactions) -> StoredTable | None:
    if (pairs := job.inputs.pairs) is None:
        return None
    ends = pairs.select({"src": pairs.columns[:1], "dst": pairs.columns[1:2]})
    return join_known_ids(ends, ["src", "dst"], interactions.sides, job.runner, "The pairs table")


@dataclass(frozen=True)
class _Allowed:
    """More candidates, where the rules may leave too few: allowed items that are like a user's own, or popular."""

    view: UserView
    alike: StoredTable
    popular: Popular
    count: int

    @classmethod
    def of(cls, view: UserView, content: ContentLists, rules: Rules, k: int) -> "_Allowed":
        corpus, count = content.job.corpus, max(CANDIDATES, 2 * k)
        find = partial(_popular_targets, view.edges, rules, POPULAR + count)
        found = corpus.runner.map("find the popular targets", find, corpus.blocks, reads=[view.edges, rules])
        popular = sorted(chain.from_iterable(found))[: POPULAR + count]
        return cls(view, content.job.proposals(rules, max(ALIKE, k)).lists.table, popular, count)

    def __call__(self, numbers: Ints) -> Ints:
        view, excluded = self.view, self_and_linked(self.view.edges, numbers)
        alike = view.stepped(view.histories.rows(numbers), partial(by_rank, self.alike), self.count, excluded)
        ends = alike, popular_ends(self.popular, excluded, self.count)
        return np.concatenate([pair_keys(numbers[owners(rows.bounds)], rows.columns) for rows in ends])


def _popular_targets(edges: Edges, rules: Rules, count: int, block: range) -> Popular:
    numbers = numbers_in(block)
    return most_popular(block, (1 + edges.degrees(numbers)) * rules.roles(numbers, with_links=False).is_target, count)
