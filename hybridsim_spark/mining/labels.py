"""The label column, and the neighbours' vote."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Floats, Ints, numbers_in, pair_keys, run_bounds, split_keys
from hybridsim_spark.core.arrow import is_text
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.kernels.topk import tied
from hybridsim_spark.runtime.runner import Runner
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
        return self.table.take(numbers, ["code"])["code"].to_numpy()

    def values(self, codes: Ints) -> pa.Array:
        """The labels as the user gave them, with null for NO_LABEL."""
        return self.classes.batch(0)["label"].take(pa.array(codes, mask=codes == NO_LABEL))


def labels_of(vertices: Vertices, name: str, runner: Runner) -> Labels:
    """NaN and blank text count as no label."""
    if pa.types.is_nested(kind := vertices.type_of(name)):
        raise InputError(f'The label column "{name}" holds {kind}. It must hold one value for each vertex.')
    return runner.call("code the labels", _coded, vertices, name)


def _coded(vertices: Vertices, name: str) -> Labels:
    (column,) = vertices.columns(numbers_in(range(vertices.size)), [name])
    classes = column.filter(pc.invert(column.is_null(nan_is_null=True))).unique()
    if is_text(column.type):
        classes = classes.filter(pc.not_equal(pc.utf8_trim_whitespace(classes), ""))
    if not len(classes):
        raise InputError(f'No vertex has a label in "{name}". Name another column with --label.')
    classes = classes.sort()
    codes = pc.index_in(column, classes).fill_null(NO_LABEL).to_numpy()
    known = codes != NO_LABEL
    tables = {"code": codes, "known": known, "unknown": ~known}, {"label": classes}
    table, by_code = (StoredTable.of([Part.write(pa.record_batch(columns))]) for columns in tables)
    return Labels(table, by_code, int(known.sum()))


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
