"""From a job to views of its graph, in each of which nothing has seen the hidden edges."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import product
from typing import Any

from hybridsim_spark import measures
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold, without
from hybridsim_spark.measures.base import Form
from hybridsim_spark.pipeline import Inputs, Job, Result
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
        """These lists only propose candidates, so where they would take long they are found by a search."""
        job, selection = self.job, Selection("content", 1.0, self.job.distance, k)
        may_search = job.settings.method == "exact" and any(field.measure.hashable for field in job.fields)
        if may_search and planner.exact_seconds(self.graph, rules, selection) > LONG_SECONDS:
            job = varied(job, method="lsh", target_recall=max(SEARCH_RECALL, job.settings.min_recall or 0))
        return job.table("content", rules, selection)


def reads_edges(job: Job) -> bool:
    """A measure that needs no column may be drawn from the edges."""
    return any(Form.NONE in field.measure.forms for field in job.fields)


def views_of(job: Job, test: Fold, training: Sequence[Fold]) -> tuple[ContentLists, list[View]]:
    """Return the whole graph's content, and views: whole, without the test fold, and without each other one too."""
    corpus, settings, tasks = job.corpus, job.settings, job.tasks
    with tasks.stages.step("hide edges"):
        nothing, untested = without(corpus.edges, [Fold(settings.seed, 0, 1), test], tasks)
        reduced = [untested, *without(untested, training, tasks)]
        edges = [corpus.edges, *reduced]
        capped = tasks.run("cap the hubs", lambda item: capped_links(*item), list(product(edges, corpus.blocks)))
    bare = varied(job, nothing, max_rows=sys.maxsize)
    contents = [ContentLists(bare, corpus.edges)] * len(edges)
    if reads_edges(job):
        refitted = (measures.fit_content(varied(job, left).corpus) for left in reduced)
        contents[1:] = [ContentLists(replace(bare, fields=fitted), corpus.edges) for fitted in refitted]

    weighted, count, views = bool(settings.edge_weight) or settings.direction != "both", len(corpus.blocks), []
    for i, (left, content) in enumerate(zip(edges, contents, strict=True)):
        walks = Walks.of(left, capped[i * count : (i + 1) * count], content.alike.lists.table, weighted=weighted)
        views.append(View(replace(content.graph, edges=left), walks))
    votes = tasks.call("weigh the walks", fit_votes, corpus.edges, training[0], views[2], corpus.blocks)
    return contents[0], [replace(view, votes=votes) for view in views]


def varied(job: Job, edges: Edges | None = None, **changes: Any) -> Job:
    """The same vertices and fitted measure, with other edges or settings, and no listed pairs."""
    settings = Settings(**{spec.name: getattr(job.settings, spec.name) for spec in fields(Settings)} | changes)
    corpus = replace(job.corpus, await_edges=lambda: edges or job.corpus.edges, settings=settings)
    return Job(corpus, job.fields, Inputs(job.inputs.vertices, job.inputs.edges))
