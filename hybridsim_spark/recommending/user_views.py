"""Views of a log of interactions, in each of which nothing has seen the hidden rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hybridsim_spark.core.arrays import Floats, Ints, frozen, owners, renumbered
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import without
from hybridsim_spark.graph.interactions import Interactions
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.walks import one_each, product
from hybridsim_spark.measures.scorer import Neighborhoods
from hybridsim_spark.pipeline import Job
from hybridsim_spark.recommending.features import CANDIDATES, View
from hybridsim_spark.recommending.folds import LEAST_WHOLE, count_new, cuts_in_time, folds_of, new_odds, share_to_hide
from hybridsim_spark.recommending.histories import Content, Histories, ItemSteps, first_of, mean_degrees
from hybridsim_spark.recommending.model import training_folds
from hybridsim_spark.recommending.votes import with_votes
from hybridsim_spark.recommending.walks import FRONTIER, REACH, Ends, popular_ends, self_and_linked
from hybridsim_spark.scoring.neighborhoods import Graph

LATEST = 4  # of a user's items, with times
COMPARED, PROBED = 48, 8  # of a user's items: those that a candidate's content is compared with, and each other's
LIKE_USERS, THROUGH = 50, 100  # the users that a user keeps, of so many from each item
ROW_BYTES = 200  # for each of a user's rows, some of which are hidden and so are described
FOLDS_IN_TIME = 3  # the most to train on, as earlier ones are ever less like today

# Each goes from a user to the items that it had, to the latest of them, or to those of like users, and then from item
# to item. A walk goes on from the one that has all its other steps.
WALKS: tuple[tuple[str, ...], ...] = (
    ("had", "cosine"),
    ("had", "chance"),
    ("had", "rule"),
    ("had", "cosine", "chance"),
    ("like_users",),
    ("like_users", "cosine"),
    ("had", "alike"),
    ("had", "alike", "cosine"),
    ("like_users", "alike"),
    ("had", "alike_new"),
    ("like_users", "alike_new"),
    ("had", "link"),
    ("had", "link", "link"),
    ("had", "link", "cosine"),
    ("like_users", "link"),
    ("latest", "cosine"),
    ("latest", "alike"),
    ("latest", "alike_new"),
)


@dataclass(frozen=True, kw_only=True)
class UserView(View):
    """A user may gain any item."""

    histories: Histories
    steps: ItemSteps
    content: Graph | None
    walks: tuple[tuple[str, ...], ...]  # those that these tables allow; the lists of popular items come after them

    def ends(self, numbers: Ints) -> list[Ends]:
        had, excluded = self.histories.rows(numbers), self_and_linked(self.edges, numbers)
        starts: dict[tuple[str, ...], SparseRows] = {("had",): had, ("latest",): first_of(had, LATEST)}
        reached: dict[tuple[str, ...], SparseRows] = {("like_users",): self._of_like_users(numbers, had, excluded)}
        for walk in (walk for walk in self.walks if len(walk) > 1):
            frontier = starts.get(walk[:-1]) or product(one_each(np.arange(len(numbers))), reached[walk[:-1]], FRONTIER)
            reached[walk] = self.stepped(frontier, partial(self.steps.rows, walk[-1]), REACH, excluded)
        found = [Ends(reached[walk], may_be_new=walk[-1] in ("alike_new", "link")) for walk in self.walks]
        return [*found, *(Ends(popular_ends(popular, excluded, REACH)) for popular in self.histories.popular)]

    def stepped(
        self, frontier: SparseRows, step: Callable[[Ints], SparseRows], keep: int, excluded: SparseRows
    ) -> SparseRows:
        members, places = renumbered(frontier.columns, len(self.edges.table))
        return product(SparseRows.build(frontier.bounds, places, frontier.values), step(members), keep, excluded)

    def features(self, numbers: Ints, rows: Ints, dst: Ints) -> list[Floats]:
        (items, columns), histories = renumbered(dst, len(self.targets)), self.histories
        degrees, recent, weights = (histories.column(items, name) for name in ("degree", "recent", "mean_weight"))
        of_items = [*self.steps.figures(items), recent, recent / (1 + degrees), weights]
        of_users = [histories.column(numbers, "recent"), mean_degrees(histories, histories.rows(numbers))]
        found = [*(values[columns] for values in of_items), *(values[rows] for values in of_users)]
        if self.content:
            own = histories.rows(numbers, most=PROBED)
            means = self.content_means(numbers, rows, dst)
            within = self.content_means(numbers, owners(own.bounds), own.columns)
            # Under a cosine, that is about the squared length of the user's mean, which makes the last a cosine too.
            within = (np.bincount(owners(own.bounds), within, len(numbers)) / np.maximum(np.diff(own.bounds), 1))[rows]
            found += [means, within, means / np.sqrt(abs(within) + 1e-9)]
        return found

    def content_means(self, numbers: Ints, rows: Ints, dst: Ints) -> Floats:
        """neighbor(dst, user): the mean content score of each item with those that its user had."""
        assert self.content
        had, content = self.histories.rows(numbers, most=COMPARED), self.content.content
        (members, places), (items, columns) = renumbered(had.columns, content.size), renumbered(dst, content.size)
        shares = had.values / np.bincount(owners(had.bounds), had.values, len(numbers))[owners(had.bounds)]
        halo = np.append(np.zeros_like(numbers), members)  # a user has no content, so any item's will do as its own
        matrix = sparse.csr_array((shares, len(numbers) + places, had.bounds), (len(numbers), len(halo)))
        asked = content[items], frozen(columns, np.int32)
        return content.scorer.pair_means(*asked, Neighborhoods(content[halo], matrix), frozen(rows, np.int32))[1]

    def extra_bytes(self, numbers: Ints) -> Ints:
        content = (2 * CANDIDATES + COMPARED) * self.content.content.row_bytes if self.content else 0
        return content + ROW_BYTES * self.edges.degrees(numbers)

    def _of_like_users(self, numbers: Ints, had: SparseRows, excluded: SparseRows) -> SparseRows:
        """User-based filtering by the cosine, in which a popular item says less."""
        rare = self.histories.rows(numbers, "scaled")
        users = self.stepped(rare, partial(self.histories.rows, values="scaled", most=THROUGH), LIKE_USERS, excluded)
        lengths = np.sqrt(np.diff(had.bounds))[owners(users.bounds)]
        return self.stepped(users._replace(values=users.values / lengths), self.histories.rows, REACH, excluded)


class _Split(NamedTuple):
    edges: Edges
    known: Edges
    recent: float = math.inf


def user_views(job: Job, interactions: Interactions, content: Content | None) -> list[UserView]:
    """Return views: whole, without the test fold, and without each training fold too."""
    (users, items), settings, runner = interactions.sides, job.settings, job.runner
    with runner.step("hide rows"):
        splits = (_in_time if interactions.rows else _at_random)(job, interactions)
        new = [count_new(split.edges, items.size, runner) for split in splits]
        returning = new[2] - count_new(splits[2].known, items.size, runner)
        degree = None if interactions.rows else interactions.edges.count / (items.size - new[0])
    with runner.step("items that go together"):
        histories = Histories.of([(split.edges, split.recent) for split in splits], items.size, runner)
        steps = ItemSteps.of(histories, content, job.corpus.edges, interactions, runner)
    lacking = {
        "alike": not content,
        "alike_new": not content,
        "link": not job.corpus.edges.count,
        "latest": not interactions.rows,
    }
    views = [
        UserView(
            edges=split.edges,
            known=split.known,
            sources=users.numbers,
            targets=items.numbers,
            new=new[i],
            new_odds=new_odds(new[0], returning, degree),
            task_bytes=settings.task_bytes,
            histories=histories[i],
            steps=steps[i],
            content=content and content.graph,
            walks=tuple(walk for walk in WALKS if not any(map(lacking.get, walk))),
        )
        for i, split in enumerate(splits)
    ]
    return with_votes(views, interactions.blocks(users), settings.seed, runner)


def _at_random(job: Job, interactions: Interactions) -> list[_Split]:
    (users, items), edges, runner = interactions.sides, interactions.edges, job.runner
    whole = share_to_hide(count_new(edges, items.size, runner) / items.size)
    test, *folds = (fold._replace(whole=whole, among=items.size) for fold in folds_of(job.settings.seed))
    (untested,) = without(edges, [test], runner)
    training = without(untested, folds[: training_folds(edges, users.numbers)], runner)
    return [_Split(edges, edges), _Split(untested, edges), *(_Split(left, untested) for left in training)]


def _in_time(job: Job, interactions: Interactions) -> list[_Split]:
    """Each fold is to be found from the rows before it. Items that first come up within it are new of themselves."""
    (users, items), seed, runner = interactions.sides, job.settings.seed, job.runner
    cuts = cuts_in_time(interactions, seed, runner)
    count = 1 + min(training_folds(interactions.edges, users.numbers), FOLDS_IN_TIME)
    earlier = [interactions.edges, *(interactions.before(cut, runner) for cut in cuts[:count])]
    splits = [_Split(*own) for own in zip(earlier, earlier[:1] + earlier, [*cuts, -math.inf], strict=False)]
    for i, fold in zip(range(2, len(splits)), folds_of(seed), strict=False):
        only_whole = fold._replace(high=fold.low, whole=LEAST_WHOLE, among=items.size)
        splits[i] = splits[i]._replace(edges=without(splits[i].edges, [only_whole], runner)[0])
    return splits
