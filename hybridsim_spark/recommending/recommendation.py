"""Recommending links: hide some edges, learn to find them, and then rank on the whole graph."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product

from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.grouping import arc_schema, shuffled_both_ways
from hybridsim_spark.pipeline import Job, Result
from hybridsim_spark.recommending.features import CANDIDATES, View
from hybridsim_spark.recommending.folds import folds_of
from hybridsim_spark.recommending.model import LEAST_EXAMPLES, Model, Training, training_vertices
from hybridsim_spark.recommending.ranking import Listed, Ranking, ScoreOnly, Stored, by_chance, with_certainties
from hybridsim_spark.recommending.trial import Trial
from hybridsim_spark.recommending.views import ContentLists, views_of
from hybridsim_spark.recommending.walks import ALIKE
from hybridsim_spark.runtime.blocks import even_blocks
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import StoredTable
from hybridsim_spark.scoring.costs import scoring_tasks
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.roles import pair_rules
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search.listed import numbered_pairs

log = logging.getLogger(__name__)

TOP_K = 10
REFITTED_FOLDS = 3  # the most to train on, if the measure must be fitted for each


def check(settings: Settings) -> None:
    if settings.all_pairs:
        raise InputError("recommend scores each vertex's likeliest pairs, or those in pairs. Drop all_pairs.")
    if settings.threshold is not None and not 0 <= settings.threshold <= 1:
        raise InputError(f"threshold is {settings.threshold}. To recommend it is the least score, from 0 to 1.")


def recommendations(job: Job) -> Result:
    """The method. The report's figures are in the result's notes."""
    settings, runner, edges = job.settings, job.runner, job.corpus.edges
    if 2 * edges.count < LEAST_EXAMPLES:
        return _by_combined(job)
    k, show = settings.top_k or TOP_K, job.corpus.vertices.names_of(settings.show)
    # Before the long work, as they refuse ids that no vertex has.
    listed = None if job.inputs.pairs is None else numbered_pairs(job.corpus, job.inputs.pairs)
    rules = _rules(job)

    test, *folds = folds_of(settings.seed)
    folds = folds[: math.ceil(training_vertices(edges) / rules.size)][: REFITTED_FOLDS if job.reads_edges else None]
    content, (whole, tested, *views) = views_of(job, test, folds)
    trial = Trial(edges, test, tested, k)
    with runner.beside("baselines", partial(trial.baselines, settings.content_weight, runner)) as baselines:
        model = _learn(job, Training(edges, list(zip(folds, views, strict=True)), settings.seed))
    if not model:
        return _by_combined(job)
    with runner.step("held-out recall"):
        held_out = trial.report(model, baselines.result(), job.corpus.blocks, runner)

    selection = by_chance(k if listed is None else None, settings.threshold)
    with runner.step("recommendations"):
        if listed is None:
            lists = _ranked(job, content, whole, model, rules, selection)
        else:
            lists = _scored(job, whole, model, listed)
    settings.require_rows_within_limit(lists.rows, "recommendations")
    notes = {
        "rows": lists.rows,
        "ranked_by": "learned",
        "training": {"folds": len(folds), "examples": model.examples, "hidden_edges": model.hidden_edges},
        "held_out": held_out,
        "content_lists": content.alike.notes,
    }
    return Result(lists, ScoreOnly(selection, 1.0, show), notes)


def _rules(job: Job) -> Rules:
    """Without the components of a path measure, as a missing link may well join two."""
    return replace(pair_rules(job.corpus, job.inputs.sources, job.inputs.targets, None), linked=job.corpus.edges)


def _learn(job: Job, training: Training) -> Model | None:
    with job.runner.step("learn"):
        items = list(product(range(len(training.views)), job.corpus.blocks))
        parts = chain.from_iterable(
            job.runner.map("draw the examples", training.examples, items, reads=[training.edges, training.views])
        )
        return job.runner.call("fit the trees", training.fit, StoredTable.of(parts))


def _ranked(job: Job, content: ContentLists, view: View, model: Model, rules: Rules, selection: Selection) -> Lists:
    settings, k = job.settings, max(ALIKE, selection.k or 0)
    narrowed = settings.same or settings.different or job.inputs.targets is not None
    more = content.closest(rules, k).lists if narrowed or k > ALIKE else None
    count = scoring_tasks(view.graph, rules.sources, max(CANDIDATES, 3 * k), job.runner.cores)
    blocks = even_blocks(rules.size, count)
    ranking = Ranking(view, model, rules, selection, more)
    return _lists(job.runner.map("rank the candidates", ranking.store, blocks, reads=[view, rules, more]), blocks)


def _scored(job: Job, view: View, model: Model, pairs: StoredTable) -> Lists:
    runner, size, ends = job.runner, view.graph.size, 2 if job.settings.direction == "both" else 1
    blocks = even_blocks(size, scoring_tasks(view.graph, size, CANDIDATES + ends * len(pairs) / size, runner.cores))
    listed, arcs = Listed(view, model, ends, blocks), shuffled_both_ways(runner, pairs, blocks)
    judged = runner.shuffle(
        "judge the listed pairs", listed.judge, blocks, arc_schema("odds"), reads=[view], rows=[arcs]
    )
    return _lists(
        runner.map("judge the listed pairs, then join their ends", listed.store, blocks, rows=[judged]), blocks
    )


def _lists(stored: Sequence[Stored], blocks: Sequence[range]) -> Lists:
    parts, rows, sources = zip(*stored, strict=True)
    return Lists(StoredTable.of(parts), tuple(blocks), sum(rows), sum(sources))


def _by_combined(job: Job) -> Result:
    log.warning("The graph has too few edges to learn from, so the score is the combined one.")
    threshold = job.settings.threshold
    if job.distance:  # whose score is 1 / (1 + d)
        threshold = 1 / threshold - 1 if threshold else None
    selection = replace(job.selection("combined"), k=job.settings.top_k or TOP_K, threshold=threshold)
    table = job.table("combined", replace(job.rules, linked=job.corpus.edges), selection)
    layout = ScoreOnly(table.layout.selection, table.layout.best, table.layout.show)
    lists, edges = table.lists, job.corpus.edges
    if job.inputs.pairs is not None:
        mark, reads = partial(with_certainties, lists, layout, edges), [OwnBlock(lists.table), OwnBlock(edges.table)]
        lists = _lists(job.runner.map("mark the linked pairs", mark, lists.blocks, reads=reads), lists.blocks)
        layout = ScoreOnly(by_chance(None), 1.0, layout.show)
    return Result(lists, layout, {**table.notes, "ranked_by": "combined", "held_out": None})
