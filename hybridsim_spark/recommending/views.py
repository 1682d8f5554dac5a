"""From a job to views of its graph, in each of which nothing has seen the hidden edges."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold, without
from hybridsim_spark.pipeline import Job, Result
from hybridsim_spark.recommending.features import CANDIDATES, View
from hybridsim_spark.recommending.votes import fit_votes
from hybridsim_spark.recommending.walks import ALIKE, Walks, capped_links
from hybridsim_spark.scoring.costs import pair_seconds
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search import planner
from hybridsim_spark.search.forecast import LONG_SECONDS

SEARCH_RECALL = 0.75  # of a search that was not asked for: a walk needs some vertices of like content, not all


@dataclass(frozen=True)
class ContentLists:
    """A fitted measure. Its job has no edges, which spares its lists the means over neighbours."""

    job: Job
    edges: Edges  # those that its pairs will be scored with

    @cached_property
    def graph(self) -> Graph:
        """With the content scores cached, if that pays."""
        seconds = self.job.graph.size * CANDIDATES * pair_seconds(replace(self.job.graph, edges=self.edges))
        return self.job.exact_for("content").graph_for(seconds)

    @cached_property
    def alike(self) -> Result:
        return self.closest(Rules.everyone(self.graph.size), ALIKE)

    def closest(self, rules: Rules, k: int) -> Result:
        """These lists only propose candidates, so long ones are searched for, unless the user has given a method."""
        job, selection = self.job, Selection("content", 1.0, self.job.distance, k)
        chosen = "method" in job.settings.given or job.settings.method == "lsh"
        may_search = not chosen and any(field.measure.hashable for field in job.fields)
        if may_search and planner.exact_seconds(self.graph, rules, selection) > LONG_SECONDS:
            least = job.settings.min_recall or 0.0
            job = job.varied(method="lsh", target_recall=max(SEARCH_RECALL, least), min_recall=least)
        return job.table("content", rules, selection)


def views_of(job: Job, test: Fold, training: Sequence[Fold]) -> tuple[ContentLists, list[View]]:
    """Return the whole graph's content, and views: whole, without the test fold, and without each other one too."""
    corpus, settings, runner = job.corpus, job.settings, job.runner
    with runner.step("hide edges"):
        nothing, untested = without(corpus.edges, [Fold(settings.seed, 0, 1), test], runner)
        reduced = [untested, *without(untested, training, runner)]
        edges = [corpus.edges, *reduced]
        capped = runner.map("cap the hubs", lambda item: capped_links(*item), list(product(edges, corpus.blocks)))
    bare = job.varied(nothing, max_rows=sys.maxsize)
    contents = [ContentLists(bare, corpus.edges)] * len(edges)
    if job.reads_edges:
        contents[1:] = [ContentLists(replace(bare, fields=job.fields_under(left)), corpus.edges) for left in reduced]

    weighted, count, views = bool(settings.edge_weight) or settings.direction != "both", len(corpus.blocks), []
    for i, (left, content) in enumerate(zip(edges, contents, strict=True)):
        walks = Walks.of(left, capped[i * count : (i + 1) * count], content.alike.lists.table, weighted=weighted)
        views.append(View(replace(content.graph, edges=left), walks))
    votes = runner.call("weigh the walks", fit_votes, corpus.edges, training[0], views[2], corpus.blocks)
    return contents[0], [replace(view, votes=votes) for view in views]
