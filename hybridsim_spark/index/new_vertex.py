"""An index's graph with one more vertex. The mapped tables stay as they are, so queries never see each other's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hybridsim_spark.core.arrays import Floats, Ints, offsets, positions_in
from hybridsim_spark.core.arrow import flatten, joined, lists
from hybridsim_spark.core.errors import InputError
from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.index.items import Item
from hybridsim_spark.measures.base import Cells
from hybridsim_spark.measures.fitting import Fitted, parse
from hybridsim_spark.runtime.storage import LoadedTable, Part, StoredTable
from hybridsim_spark.scoring.neighborhoods import Term

NEW_NUMBER, NEW_TEXT = -0x5A17_C3E9_0B6D_24F1, b"\xffnew"  # ids for the item: a random one, and one that is no UTF-8


@dataclass(frozen=True)
class Amended(LoadedTable):
    """A table whose last part has the rows of some vertices, in place of their own or after all the others.

    That part has wider types where the stored ones would round its values.
    """

    numbers: Ints  # ascending

    @classmethod
    def by(cls, table: StoredTable, numbers: Ints, rows: pa.RecordBatch) -> "Amended":
        stored = table.batch(0).schema
        rows = pa.record_batch({column.name: _narrowed(rows[column.name], column.type) for column in stored})
        batches = *table.batches(), rows
        return cls((*table.parts, Part("", len(rows), 0)), batches, numbers)

    def __len__(self) -> int:
        return max(self._stored, int(self.numbers[-1]) + 1)

    def take(self, rows: Ints, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        places, amendments = self._places(rows), self.batch(-1, columns)
        amended = places >= self._stored
        if not amended.any() or amendments.schema == self.batch(0, columns).schema:
            return super().take(places, columns)
        others = super().take(places[~amended], columns).cast(amendments.schema, safe=False)
        both = joined([others, amendments.take(places[amended] - self._stored)])
        return both.take(np.argsort(np.argsort(amended, kind="stable")))

    def lengths(self, rows: Ints, column: str) -> Ints:
        return super().lengths(self._places(rows), column)

    @property
    def _stored(self) -> int:
        return super().__len__() - len(self.numbers)

    def _places(self, rows: Ints) -> Ints:
        found = positions_in(self.numbers, rows)
        return np.where(found < len(self.numbers), self._stored + found, rows)


def _narrowed(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """In that type, unless it would change them."""
    narrow = values.cast(kind, safe=False)
    same = values.null_count == len(values) or narrow.cast(values.type, safe=False).equals(values)
    return narrow if same else values


def with_links(edges: Edges, neighbors: Ints, weights: Floats, *, mutual: bool) -> Edges:
    """Add a vertex with these ascending neighbours. If the edges are `mutual`, it is their neighbour too."""
    new, rows = len(edges.table), edges.table.take(neighbors)
    (bounds, others), values = flatten(rows["other"]), flatten(rows["weight"])[1]
    others = np.append(np.insert(others, bounds[1:], new), neighbors)
    values = np.append(np.insert(values, bounds[1:], weights * mutual), weights)
    bounds = offsets(np.append(np.diff(bounds) + 1, len(neighbors)))
    amendments = pa.record_batch({"other": lists(bounds, others), "weight": lists(bounds, values)})
    return replace(edges, table=Amended.by(edges.table, np.append(neighbors, new), amendments))


def with_item(fitted: Fitted, item: Item, vertices: StoredTable, edges: Edges, neighbors: Ints) -> Term:
    """Add the item's content to a field. `edges` has its links already."""
    numbers = np.array([len(vertices)], np.int32)
    if fitted.measure.reads_neighbors:
        numbers = np.append(neighbors, numbers)
        columns = [_neighbor_ids(vertices, edges, numbers)]
    else:
        columns = [item[name] for name in fitted.source.names]
    cells = _ItemCells(fitted.source, numbers, pa.nulls(len(numbers)), columns)
    _require_width(fitted, cells)
    rows = fitted.encode(cells)
    if "tokens" in rows.schema.names:  # those that the vocabulary lacks have the columns past its end
        width = max(fitted.statistics.values["width"], flatten(rows["tokens"])[1].max(initial=0) + 1)
        statistics = replace(fitted.statistics, values=fitted.statistics.values | {"width": int(width)})
        fitted = replace(fitted, statistics=statistics)
    return Term(fitted.weight, Amended.by(fitted.rows, numbers, rows), fitted.scorer)


class _ItemCells(Cells):
    def refuse(self, faulty: Any, fault: str) -> None:
        if np.asarray(faulty).any():
            raise InputError(f"The content in {self.source.title} {fault.removesuffix(', or drop the vertex')}.")


def _require_width(fitted: Fitted, cells: Cells) -> None:
    parsed = parse(fitted.measure, cells)
    if parsed.widths is not None and (found := parsed.widths[-1]) != fitted.width:
        may_be_empty = not fitted.measure.is_distance or fitted.measure.marks_blanks
        cells.refuse(found or not may_be_empty, f"has {found} numbers, and those of the index have {fitted.width}")


def _neighbor_ids(vertices: StoredTable, edges: Edges, numbers: Ints) -> pa.Array:
    links = edges.links(numbers)
    others = links.indices[links.data > 0]
    ids = vertices.take(np.minimum(others, len(vertices) - 1), ["id"])["id"]
    if pa.types.is_integer(ids.type):
        ids, new = ids.cast(pa.int64()), pa.scalar(NEW_NUMBER)
    else:
        ids, new = (ids if ids.type == pa.binary() else ids.cast(pa.string())).cast(pa.binary()), pa.scalar(NEW_TEXT)
    return lists(offsets(links.data > 0)[links.indptr], pc.if_else(others == len(vertices), new, ids))
