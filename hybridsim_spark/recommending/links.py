"""Missing links: hide some edges, learn to find them, and then rank on the whole graph."""

import logging
from dataclasses import replace
from functools import partial

from hybridsim_spark.pipeline import Job, Result
from hybridsim_spark.recommending.folds import folds_of
from hybridsim_spark.recommending.model import LEAST_EXAMPLES, Training, training_folds
from hybridsim_spark.recommending.ranking import (
    Listed,
    Ranking,
    ScoreOnly,
    as_lists,
    by_chance,
    keys_in,
    with_certainties,
)
from hybridsim_spark.recommending.trial import Trial
from hybridsim_spark.recommending.views import views_of
from hybridsim_spark.recommending.walks import ALIKE
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.scoring.roles import pair_rules
from hybridsim_spark.search.listed import numbered_pairs

log = logging.getLogger(__name__)

REFITTED_FOLDS = 3  # the most to train on, if the measure must be fitted for each


def missing_links(job: Job, k: int) -> Result:
    settings, runner, edges, blocks = job.settings, job.runner, job.corpus.edges, job.corpus.blocks
    if 2 * edges.count < LEAST_EXAMPLES:
        return _by_combined(job, k)
    # Before the long work, as they refuse ids that no vertex has.
    listed = None if job.inputs.pairs is None else numbered_pairs(job.corpus, job.inputs.pairs)
    # Without the components of a path measure, as a missing link may well join two.
    rules = replace(pair_rules(job.corpus, job.inputs.sources, job.inputs.targets, None), linked=edges)

    test, *folds = folds_of(settings.seed)
    folds = folds[: training_folds(edges, range(rules.size))][: REFITTED_FOLDS if job.reads_edges else None]
    content, (whole, tested, *views) = views_of(job, test, folds)
    trial, training = Trial(tested, k, settings.seed), Training(views, settings.seed)
    with runner.beside("baselines", partial(trial.baselines, settings.content_weight, runner)) as baselines:
        model = training.model(blocks, runner)
    if not model:
        return _by_combined(job, k)
    with runner.step("held-out recall"):
        held_out = trial.report(model, baselines.result(), blocks, runner)

    selection = by_chance(k if listed is None else None, settings.threshold)
    with runner.step("recommendations"):
        if listed is None:
            narrowed = settings.same or settings.different or job.inputs.targets is not None
            alike = content.job.proposals(rules, max(ALIKE, k)).lists if narrowed or k > ALIKE else None
            more = partial(keys_in, alike) if alike else None
            lists = Ranking(whole, model, rules, selection, more).stored(whole.graph, rules.sources, runner)
        else:
            lists = Listed.stored(listed, whole, model, 2 if settings.direction == "both" else 1, whole.graph, runner)
    notes = {"ranked_by": "learned", "training": training.notes(model), "held_out": held_out}
    layout = ScoreOnly(selection, 1.0, job.corpus.vertices.names_of(settings.show))
    return Result(lists, layout, notes | {"content_lists": content.alike.notes})


def _by_combined(job: Job, k: int) -> Result:
    log.warning("The graph has too few edges to learn from, so the score is the combined one.")
    threshold = job.settings.threshold
    if job.distance:  # whose score is 1 / (1 + d)
        threshold = 1 / threshold - 1 if threshold else None
    selection = replace(job.selection("combined"), k=k, threshold=threshold)
    table = job.table("combined", replace(job.rules, linked=job.corpus.edges), selection)
    layout = ScoreOnly(table.layout.selection, table.layout.best, table.layout.show)
    lists, edges = table.lists, job.corpus.edges
    if job.inputs.pairs is not None:
        mark, reads = partial(with_certainties, lists, layout, edges), [OwnBlock(lists.table), OwnBlock(edges.table)]
        lists = as_lists(job.runner.map("mark the linked pairs", mark, lists.blocks, reads=reads), lists.blocks)
        layout = ScoreOnly(by_chance(None), 1.0, layout.show)
    return Result(lists, layout, {**table.notes, "ranked_by": "combined", "held_out": None})
