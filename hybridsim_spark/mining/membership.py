"""Clusters once they are found: their rows, what each is about, and how they compare with labels."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix, normalized_mutual_info_score

from hybridsim_spark.core.arrays import (
    Floats,
    Ints,
    draws,
    numbers_in,
    offsets,
    owners,
    positions_in,
    run_bounds,
    spans,
)
from hybridsim_spark.core.arrow import is_text, lists
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.corpus import vertex_blocks
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.measures.base import Form
from hybridsim_spark.measures.features import TokenMeasure
from hybridsim_spark.measures.fitting import Fitted, cells_of
from hybridsim_spark.mining.labels import NO_LABEL, Labels, labels_of
from hybridsim_spark.mining.titles import Titles
from hybridsim_spark.runtime.blocks import MOST_BLOCK_ROWS, ranges
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.schemas import noted
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable

log = logging.getLogger(__name__)

MOST_CELLS = 10_000_000  # of clusters × labels, for the best matching
TYPICAL, TERMS = 5, 8
SAMPLED_MEMBERS = 300  # of a cluster, whose terms are counted


class Clusters:
    """They are numbered from 0, in the order of their least ids."""

    def __init__(
        self,
        vertices: Vertices,
        runner: Runner,
        groups: StoredTable,  # by vertex: its `group` and its `fit`, which is greater for a more typical member
        settings: Settings,
        fields: Sequence[Fitted],
        notes: dict[str, Any],  # for the report
    ) -> None:
        self.vertices, self.runner, self.settings, self.fields = vertices, runner, settings, fields
        most = len(vertex_blocks(vertices.size, vertices.raw_bytes, settings.task_bytes)[0])
        self.table, self.pieces = runner.call("number the clusters", _numbered, groups, most)
        count = self.pieces[-1].stop
        if count < (settings.clusters or 0):
            log.warning("Too few vertices differ for %s clusters, so there are %s.", settings.clusters, count)
        self.notes = notes | {"clusters": count}

    @property
    def dataset(self) -> Dataset:
        """Rows of id and cluster. The metadata of `cluster` has the algorithm, and what it chose."""
        how: dict[str, Any] = {name: self.notes[name] for name in ("algorithm", "hops", "table") if name in self.notes}
        schema = pa.schema([("id", self.vertices.id_type), noted("cluster", pa.int32(), how)])
        rows, blocks = partial(_rows, self.vertices, self.table), ranges(self.vertices.size, 4 * MOST_BLOCK_ROWS)
        reads = [OwnBlock(self.vertices.order), OwnBlock(self.table)]
        return self.runner.stream("attach the ids", rows, blocks, schema, reads=reads)

    @property
    def summaries(self) -> Dataset:
        """Rows of cluster, size, members (the most typical first), their titles, and terms."""
        ids, texts = pa.list_(self.vertices.id_type), pa.list_(pa.string())
        schema = pa.schema({"cluster": pa.int32(), "size": pa.int32(), "members": ids, "titles": texts, "terms": texts})
        return self.runner.read_stored(self._described.parts, schema)

    def largest(self, count: int) -> list[dict[str, Any]]:
        """The summaries of so many."""
        return self.runner.call("find the largest clusters", _largest, self._described, count)

    def agreement(self, label: str) -> dict[str, float | None]:
        """Score the clusters against labels: NMI (arithmetic mean), and accuracy under the best one-to-one matching."""
        labels = labels_of(self.vertices, label, self.runner)
        return self.runner.call("compare with the labels", _agreement, self.table, labels)

    @cached_property
    def _described(self) -> StoredTable:
        titles = Titles.of(self.vertices, self.settings.show, self.fields)
        worded = [field for field in self.fields if _has_terms(field, self.vertices)]
        describe = partial(_summaries, self.table, titles, worded, self.settings.seed)
        reads = [self.table, self.vertices, *(field.statistics for field in worded)]
        return StoredTable.of(self.runner.map("describe the clusters", describe, self.pieces, reads=reads))


def _numbered(groups: StoredTable, most: int) -> tuple[StoredTable, list[range]]:
    """Return each vertex's `cluster` and `fit`, and the clusters in pieces that one task can describe."""
    clusters = pd.factorize(groups.column("group"))[0].astype(np.int32)
    pieces = spans(np.minimum(np.bincount(clusters), SAMPLED_MEMBERS), most)
    part = Part.write(pa.record_batch({"cluster": clusters, "fit": groups.column("fit")}))
    return StoredTable.of([part]), [range(piece.start, piece.stop) for piece in pieces]


def _rows(vertices: Vertices, table: StoredTable, block: range) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch({"id": vertices.ids(numbers_in(block)), "cluster": table.slice(block)["cluster"]})


def _largest(summaries: StoredTable, count: int) -> list[dict[str, Any]]:
    return summaries.take(np.argsort(-summaries.column("size"), kind="stable")[:count]).to_pylist()


def _agreement(table: StoredTable, labels: Labels) -> dict[str, float | None]:
    codes = labels.table.column("code")
    clusters, codes = table.column("cluster")[codes != NO_LABEL], codes[codes != NO_LABEL]
    counts, accuracy = contingency_matrix(codes, clusters, sparse=True), None
    if counts.shape[0] * counts.shape[1] <= MOST_CELLS:
        counts = counts.toarray()
        accuracy = float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(codes))
    return {"nmi": float(normalized_mutual_info_score(codes, clusters)), "accuracy": accuracy}


def _has_terms(field: Fitted, vertices: Vertices) -> bool:
    form = field.source.form
    worded = form is Form.MAP and is_text(vertices.type_of(field.source.names[0]).key_type)
    return isinstance(field.measure, TokenMeasure) and (worded or form in (Form.TEXT, Form.TEXTS, Form.TOKENS))


def _firsts(groups: Ints, keys: Floats, count: int) -> Ints:
    """The places of each group's `count` least keys, group by group."""
    order = np.lexsort((keys, groups))
    bounds = run_bounds(groups[order])
    return order[np.arange(len(order)) - np.repeat(bounds[:-1], np.diff(bounds)) < count]


def _summaries(table: StoredTable, titles: Titles, fields: Sequence[Fitted], seed: int, piece: range) -> Part:
    clusters = table.column("cluster")
    members = np.flatnonzero((clusters >= piece.start) & (clusters < piece.stop))
    own = clusters[members] - piece.start
    typical = _firsts(own, -table.take(members)["fit"].to_numpy().round(9), TYPICAL)
    sampled = _firsts(own, draws(members, seed), SAMPLED_MEMBERS)
    bounds = offsets(np.bincount(own[typical]))
    summaries = {
        "cluster": numbers_in(piece),
        "size": np.bincount(own).astype(np.int32),
        "members": lists(bounds, titles.vertices.ids(members[typical])),
        "titles": lists(bounds, pa.array(titles(members[typical]), pa.string())),
        "terms": _terms(titles.vertices, fields, members[sampled], own[sampled], len(piece)),
    }
    return Part.write(pa.record_batch(summaries))


def _terms(vertices: Vertices, fields: Sequence[Fitted], members: Ints, own: Ints, count: int) -> pa.Array:
    """A term that a share p of the members have, and q of all vertices, tells p · ln(p / q), times its idf."""
    if not fields:
        return lists(np.zeros(count + 1, int), pa.array([], pa.string()))
    found = pd.concat([_scored_terms(vertices, field, members, own) for field in fields])
    found = found[found.score > 0].groupby(["cluster", "term"], as_index=False).score.max()
    best = found.iloc[_firsts(found.cluster.to_numpy(), -found.score.to_numpy(), TERMS)]
    return lists(offsets(np.bincount(best.cluster, minlength=count)), pa.array(best.term, pa.string()))


def _scored_terms(vertices: Vertices, field: Fitted, members: Ints, own: Ints) -> pd.DataFrame:
    assert isinstance(field.measure, TokenMeasure)
    vocabulary = field.statistics.tables["vocabulary"]
    entries = field.measure.entries(cells_of(vertices, field.source, members))
    assert entries.terms is not None
    rows, terms = owners(entries.bounds), entries.terms.to_numpy(zero_copy_only=False)
    held = pd.DataFrame({"row": rows, "cluster": own[rows], "token": entries.tokens, "term": terms})
    held = held if entries.weights is None else held[entries.weights != 0]
    found = held.drop_duplicates(["row", "token"]).groupby(["cluster", "token", "term"], as_index=False).size()
    holders = vocabulary.column("holders")[positions_in(vocabulary.column("token"), found.token.to_numpy())]
    sizes = np.bincount(own)[found.cluster]
    inside, overall = found["size"] / sizes, holders / vertices.size
    found["score"] = inside * np.log(inside / overall) * -np.log(overall)
    return found[found["size"] >= np.minimum(2, sizes)]
