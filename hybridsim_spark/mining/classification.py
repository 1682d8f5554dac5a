"""Labels from the nearest labelled vertices."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Ints, numbers_in
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.intervals import Z_95
from hybridsim_spark.core.settings import Table
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.mining.figures import Figure, Figures
from hybridsim_spark.mining.labels import NO_LABEL, Labels, labels_of, vote
from hybridsim_spark.mining.neighbours import Nearest, every_source, hybrids, judged
from hybridsim_spark.pipeline import Job
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.schemas import noted
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.roles import pair_rules
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection

log = logging.getLogger(__name__)


def predict(job: Job, table: Table | None) -> tuple[Dataset, dict[str, Any]]:
    """Return the predictions, and notes on the table that they came from."""
    settings, vertices, runner = job.settings, job.corpus.vertices, job.runner
    if not settings.label:
        raise InputError("Name the column with the known classes with --label.")
    labels = labels_of(vertices, settings.label, runner)
    # A threshold means something else in each table, so it too says which.
    if table or "content_weight" in settings.given or settings.threshold is not None or not settings.k:
        selection, trial = job.selection(table or "combined"), None
    else:
        with job.runner.step("choose a table"):
            selection, trial = _choose(job, labels)
    choice = {"table": selection.table, "content_weight": selection.content_weight, "leave_one_out": trial}

    rules = job.rules.with_sources(labels.unknown, 1 - labels.share).with_targets(labels.known, labels.share)
    result = job.table(selection.table, rules, selection)
    label = noted("label", vertices.type_of(settings.label), choice)
    schema = pa.schema([("id", vertices.id_type), label, ("confidence", pa.float64())])
    listed, lists = _listed(job), result.lists
    reads = [OwnBlock(vertices.order), OwnBlock(lists.table), labels, listed]
    count = partial(_predictions, vertices, labels, listed, lists, selection)
    parts, predicted = zip(*runner.map("count the votes", count, lists.blocks, reads=reads), strict=True)
    counts = {"unlabelled": sum(part.rows for part in parts), "predicted": sum(predicted)}
    if not counts["unlabelled"]:
        log.warning(
            'There is nothing to predict: every vertex%s has a label in "%s". Leave it empty where it is not known.',
            "" if job.inputs.sources is None else " in sources",
            settings.label,
        )
    elif not counts["predicted"]:
        log.warning("No label was predicted: no vertex without one is close to a labelled one that it may pair with.")
    return runner.read_stored(parts, schema), result.notes | choice | counts


def leave_one_out(job: Job, labels: Labels, selections: Sequence[Selection]) -> dict[Selection, Figures]:
    """For each selection, judge a sample of the labelled vertices by the other labelled ones."""
    rules = every_source(job).with_sources(labels.known, labels.share).with_targets(labels.known, labels.share)
    pieces = judged(job, rules, selections, partial(_outcomes, labels, job.distance), job.settings.sample)
    outcomes = np.concatenate([np.empty((len(selections), 3, 0), np.int32), *pieces], axis=2)
    return {
        one: {"precision_at_k": Figure.ratio(alike, listed), "knn_accuracy": Figure.ratio(right, np.ones_like(right))}
        for one, (alike, listed, right) in zip(selections, outcomes, strict=True)
    }


def _outcomes(labels: Labels, distance: bool, sources: Ints, lists: Iterator[Nearest]) -> Ints:
    """As (selections, 3, sources): the neighbours with its label, all its neighbours, and whether they vote right."""
    own, count, found = labels.codes(sources), len(sources), []
    for rows, dst, scores in lists:
        codes = labels.codes(dst)
        alike, listed = np.bincount(rows[codes == own[rows]], minlength=count), np.bincount(rows, minlength=count)
        found.append([alike, listed, vote(rows, codes, scores, count, distance=distance).winners == own])
    return np.array(found, np.int32)


def _choose(job: Job, labels: Labels) -> tuple[Selection, dict[str, Any] | None]:
    """The most accurate hybrid, or content alone if that is within noise of it."""
    alone = replace(job.selection("content"), content_weight=1.0)
    selections = [alone, *(selection for selection in hybrids(job) if selection.content_weight < 1)]
    figures = leave_one_out(job, labels, selections)
    accuracies = {one: accuracy for one, found in figures.items() if (accuracy := found["knn_accuracy"])}
    if not accuracies:
        return alone, None
    best = max(accuracies, key=lambda selection: accuracies[selection].value)
    chosen = best if accuracies[best].beats(accuracies[alone], Z_95) else alone
    return chosen, {
        "accuracy": accuracies[chosen].value,
        "accuracy_interval": accuracies[chosen].interval,
        "content_accuracy": accuracies[alone].value,
        "sample": len(accuracies[alone].influences),
    }


def _listed(job: Job) -> Rules:
    """Rules whose sources are those that the user asked for, even if `same` leaves some without a pair."""
    return pair_rules(job.varied(same=(), different=()).corpus, job.inputs.sources, None, None)


def _predictions(
    vertices: Vertices, labels: Labels, listed: Rules, lists: Lists, selection: Selection, block: range
) -> tuple[Part, int]:
    """Also count those that got a label."""
    numbers, scored = numbers_in(block), lists.of(block)
    scores = Blend.of(selection.table, selection.content_weight)(scored)
    votes = vote(scored.src - block.start, labels.codes(scored.dst), scores, len(block), distance=selection.distance)
    asked = labels.unknown(numbers) & listed.roles(numbers, with_links=False).is_source
    winners = votes.winners[asked]
    columns = {
        "id": vertices.ids(numbers[asked]),
        "label": labels.values(winners),
        "confidence": pa.array(votes.confidence[asked], mask=winners == NO_LABEL),
    }
    return Part.write(pa.record_batch(columns)), int(np.count_nonzero(winners != NO_LABEL))
