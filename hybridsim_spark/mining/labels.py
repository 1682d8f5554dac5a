"""The label column, and the neighbours' vote."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, pair_keys, run_bounds, split_keys
from hybridsim_spark.core.arrow import is_text, joined
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.kernels.topk import tied
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.rules import Flagged

NO_LABEL = -1


@dataclass(frozen=True)
class Labels:
    table: StoredTable  # by vertex: the `code` of its label or NO_LABEL, and the flags `known` and `unknown`
    classes: StoredTable  # by code: the `label`, ascending
    count: int  # of labelled vertices

    @property
    def known(self) -> Flagged:
        return Flagged(self.table, "known")

    @property
    def unknown(self) -> Flagged:
        return Flagged(self.table, "unknown")

    @property
    def share(self) -> float:
        return self.count / len(self.table)

    def codes(self, numbers: Ints) -> Ints:
        return self.table.values(numbers, "code")

    def values(self, codes: Ints) -> pa.Array:
        """The labels as the user gave them, with null for NO_LABEL."""
        return self.classes.batch(0)["label"].take(pa.array(codes, mask=codes == NO_LABEL))


def labels_of(vertices: Vertices, name: str, runner: Runner) -> Labels:
    """NaN and blank text count as no label."""
    if pa.types.is_nested(kind := vertices.type_of(name)):
        raise InputError(f'The label column "{name}" holds {kind}. It must hold one value for each vertex.')
    found = runner.map("find the labels", partial(_distinct, vertices.alias_of(name)), vertices.rows.parts)
    classes = StoredTable.of([runner.call("merge the labels", _merged, StoredTable.of(found))])
    if not len(classes):
        raise InputError(f'No vertex has a label in "{name}". Name another column with --label.')
    code, reads = partial(_coded, vertices, name, classes), [vertices.rows, classes, OwnBlock(vertices.order)]
    parts, counts = zip(*runner.map("code the labels", code, vertices.order.blocks, reads=reads), strict=True)
    return Labels(StoredTable.of(parts), classes, sum(counts))


def _distinct(alias: str, part: Part) -> Part:
    column = part.read()[alias]
    labels = column.filter(pc.invert(column.is_null(nan_is_null=True))).unique()
    if is_text(column.type):
        labels = labels.filter(pc.not_equal(pc.utf8_trim_whitespace(labels), ""))
    return Part.write(pa.record_batch({"label": labels}))


def _merged(found: StoredTable) -> Part:
    return Part.write(pa.record_batch({"label": joined(list(found.batches()))["label"].unique().sort()}))


def _coded(vertices: Vertices, name: str, classes: StoredTable, block: range) -> tuple[Part, int]:
    (column,) = vertices.columns(numbers_in(block), [name])
    codes = pc.index_in(column, classes.batch(0)["label"]).fill_null(NO_LABEL).to_numpy()
    known = codes != NO_LABEL
    return Part.write(pa.record_batch({"code": codes, "known": known, "unknown": ~known})), int(known.sum())


class Votes(NamedTuple):
    winners: Ints  # NO_LABEL where nobody voted
    confidence: Floats  # the winner's share of the votes


def vote(rows: Ints, codes: Ints, scores: Floats, count: int, *, distance: bool) -> Votes:
    """Decide `count` rows, from neighbours that each have a row, a label's code and a score.

    A neighbour votes with its similarity, or with the inverse of its distance; those at distance 0 vote alone.
    A tie goes to the least label.
    """
    weights = scores
    if distance:
        nearest = np.full(count, np.inf)
        np.minimum.at(nearest, rows, scores)
        weights = np.divide(nearest[rows], scores, out=np.ones(len(scores)), where=scores > 0)
    cast = weights > 0
    keys, ballots = np.unique(pair_keys(rows[cast], codes[cast]), return_inverse=True)
    (rows, codes), totals = split_keys(keys), np.bincount(ballots, weights[cast])
    order = np.lexsort((-tied(totals), rows))
    best = order[run_bounds(rows)[:-1]]
    votes = Votes(np.full(count, NO_LABEL), np.zeros(count))
    votes.winners[rows[best]] = codes[best]
    votes.confidence[rows[best]] = (totals[best] / np.bincount(rows, totals)[rows[best]]).round(9)
    return votes
