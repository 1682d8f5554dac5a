"""Labels from the nearest labelled vertices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from hybridsim_spark.core.arrays import Ints, numbers_in
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.core.intervals import Z_95
from hybridsim_spark.core.settings import Table
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.mining.figures import Figure
from hybridsim_spark.mining.labels import NO_LABEL, Labels, labels_of, vote
from hybridsim_spark.mining.neighbours import Nearest, every_source, hybrids, judged
from hybridsim_spark.pipeline import Job
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.roles import pair_rules
from hybridsim_spark.scoring.rules import Rules
from hybridsim_spark.scoring.selection import Selection


def predict(job: Job, table: Table | None) -> tuple[DataFrame, dict[str, Any]]:
    """Return the predictions, and notes on the table that they came from."""
    settings, numbering = job.settings, job.corpus.numbering
    if not settings.label:
        raise InputError("Name the column with the known classes with --label.")
    labels = labels_of(numbering, settings.label)
    # A threshold means something else in each table, so it too says which.
    if table or settings.given("content_weight") or settings.threshold is not None or not settings.k:
        selection, trial = job.selection(table or "combined"), None
    else:
        with job.tasks.stages.step("choose a table"):
            selection, trial = _choose(job, labels)
    choice = {"table": selection.table, "content_weight": selection.content_weight, "leave_one_out": trial}

    rules = job.rules.with_sources(labels.unknown, 1 - labels.share).with_targets(labels.known, labels.share)
    result = job.table(selection.table, rules, selection)
    schema = T.StructType(
        [
            T.StructField("id", numbering.schema["id"].dataType),
            T.StructField("label", numbering.type_of(settings.label), metadata=choice),
            T.StructField("confidence", T.DoubleType()),
        ]
    )
    rows = _Predictions(job.corpus.vertices, labels, _listed(job), result.lists, selection)
    return job.tasks.rows("count the votes", rows, result.lists.blocks, schema), result.notes | choice


class LabelFigures(NamedTuple):
    precision_at_k: Figure | None
    knn_accuracy: Figure | None


def leave_one_out(job: Job, labels: Labels, selections: Sequence[Selection]) -> list[LabelFigures]:
    """For each selection, judge a sample of the labelled vertices by the other labelled ones."""
    rules = every_source(job).with_sources(labels.known, labels.share).with_targets(labels.known, labels.share)
    pieces = judged(job, rules, selections, partial(_outcomes, labels, job.distance), job.settings.sample)
    outcomes = np.concatenate([np.empty((len(selections), 3, 0), np.int32), *pieces], axis=2)
    return [
        LabelFigures(Figure.ratio(alike, listed), Figure.ratio(right, np.ones_like(right)))
        for alike, listed, right in outcomes
    ]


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
    accuracies = {one: found.knn_accuracy for one, found in zip(selections, figures, strict=True) if found.knn_accuracy}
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
    unruled = replace(job.corpus, settings=replace(job.settings, same=(), different=()))
    return pair_rules(unruled, job.inputs.sources, None, None)


@dataclass(frozen=True)
class _Predictions:
    vertices: Vertices
    labels: Labels
    listed: Rules
    lists: Lists
    selection: Selection

    def __call__(self, block: range) -> Iterator[pa.RecordBatch]:
        numbers, scored = numbers_in(block), self.lists.of(block)
        scores = Blend.of(self.selection.table, self.selection.content_weight)(scored)
        codes = self.labels.codes(scored.dst)
        votes = vote(scored.src - block.start, codes, scores, len(block), distance=self.selection.distance)
        asked = self.labels.unknown(numbers) & self.listed.roles(numbers, with_links=False).is_source
        winners = votes.winners[asked]
        yield pa.record_batch(
            {
                "id": self.vertices.ids(numbers[asked]),
                "label": self.labels.values(winners),
                "confidence": pa.array(votes.confidence[asked], mask=winners == NO_LABEL),
            }
        )
