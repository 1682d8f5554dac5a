"""From a job to views of its graph, in each of which nothing has seen the hidden edges."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints, renumbered
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold, without, without_any
from hybridsim_spark.pipeline import Job, Result
from hybridsim_spark.recommending.features import CANDIDATES, View
from hybridsim_spark.recommending.folds import count_new, new_odds, share_to_hide
from hybridsim_spark.recommending.votes import with_votes
from hybridsim_spark.recommending.walks import ALIKE, FEW_LINKS, MOST_LINKS, Ends, Walks, capped_links, closest_scores
from hybridsim_spark.scoring.costs import pair_seconds
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.pairs import score_pairs
from hybridsim_spark.scoring.rules import Rules


@dataclass(frozen=True)
class ContentLists:
    """A fitted measure. Its job has no edges, which spares its lists the means over neighbours."""

    job: Job
    edges: Edges  # those that its pairs will be scored with
    depth: int = ALIKE

    @classmethod
    def of(cls, job: Job, depth: int = ALIKE) -> "ContentLists":
        return cls(job.varied(without_any(job.corpus.edges, job.runner), max_rows=sys.maxsize), job.corpus.edges, depth)

    @cached_property
    def graph(self) -> Graph:
        """With the content scores cached, if that pays."""
        seconds = self.job.graph.size * CANDIDATES * pair_seconds(replace(self.job.graph, edges=self.edges))
        return self.job.exact_for("content").graph_for(seconds)

    @cached_property
    def alike(self) -> Result:
        return self.job.proposals(Rules.everyone(self.graph.size), self.depth)


@dataclass(frozen=True, kw_only=True)
class LinkView(View):
    """Any vertex may gain a link to any other."""

    graph: Graph
    walks: Walks

    def ends(self, numbers: Ints) -> list[Ends]:
        return self.walks.ends(numbers)

    def features(self, numbers: Ints, rows: Ints, dst: Ints) -> list[Floats]:
        (targets, columns), walks = renumbered(dst, self.graph.size), self.walks

        def at_both_ends(values: Callable[[Ints], Floats]) -> list[Floats]:
            return [values(numbers)[rows], values(targets)[columns]]

        scored, closest = (
            score_pairs(self.graph, numbers[rows], dst),
            at_both_ends(partial(closest_scores, walks.alike)),
        )
        combined = Blend.of("combined", 0.5)(scored)
        weights = at_both_ends(partial(walks.column, name="mean_weight")) if walks.weighted else []
        return [scored.content, scored.forward, scored.backward, combined, combined - closest[0], *closest, *weights]

    def extra_bytes(self, numbers: Ints) -> Ints:
        return 4 * MOST_LINKS * np.minimum(self.edges.degrees(numbers), FEW_LINKS)


def views_of(job: Job, test: Fold, training: Sequence[Fold]) -> tuple[ContentLists, list[LinkView]]:
    """Return the whole graph's content, and views: whole, without the test fold, and without each other one too."""
    corpus, settings, runner, size = job.corpus, job.settings, job.runner, job.graph.size
    with runner.step("hide edges"):
        new = count_new(corpus.edges, size, runner)
        whole = share_to_hide(new / size) if new else 0.0
        (untested,) = without(corpus.edges, [test], runner)
        edges = [corpus.edges, untested, *without(untested, [fold._replace(whole=whole) for fold in training], runner)]
        capped = runner.map("cap the hubs", lambda item: capped_links(*item), list(product(edges, corpus.blocks)))
        counts = [new, *(count_new(left, size, runner) for left in edges[1:])]
    contents = [ContentLists.of(job)] * len(edges)
    if job.reads_edges:
        bare = contents[0].job
        contents[1:] = [ContentLists(replace(bare, fields=job.fields_under(left)), corpus.edges) for left in edges[1:]]

    weighted, count, views = bool(settings.edge_weight) or settings.direction != "both", len(corpus.blocks), []
    for i, (left, content) in enumerate(zip(edges, contents, strict=True)):
        view = LinkView(
            edges=left,
            known=untested if i > 1 else corpus.edges,
            sources=range(size),
            targets=range(size),
            new=counts[i],
            new_odds=new_odds(counts[i], np.mean(counts[2:]) - counts[1], corpus.edges.mean_degree if new else None),
            task_bytes=settings.task_bytes,
            graph=replace(content.graph, edges=left),
            walks=Walks.of(left, capped[i * count : (i + 1) * count], content.alike.lists.table, weighted=weighted),
        )
        views.append(view)
    return contents[0], with_votes(views, corpus.blocks, settings.seed, runner)
