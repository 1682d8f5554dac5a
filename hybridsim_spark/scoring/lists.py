"""Scored pairs, in memory and as a stored list for each vertex."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Flags, Floats, Ints, numbers_in, owners, pair_keys
from hybridsim_spark.core.arrow import flatten
from hybridsim_spark.graph.grouping import by_vertex
from hybridsim_spark.runtime.storage import StoredTable


class Scored(NamedTuple):
    """Pairs (v, w) with content(v, w), neighbor(v, w), neighbor(w, v) and, for a profile, surroundings(v, w)."""

    src: Ints
    dst: Ints
    content: Floats
    forward: Floats
    backward: Floats
    surroundings: Floats | None = None

    @classmethod
    def union(cls, parts: Sequence["Scored"]) -> "Scored":
        """Put different pairs together, sorted by src and dst."""
        columns = (None if values[0] is None else np.concatenate(values) for values in zip(*parts, strict=True))
        both = cls._make(columns)
        return both.take(np.argsort(both.keys, kind="stable"))

    @property
    def keys(self) -> Ints:
        return pair_keys(self.src, self.dst)

    def take(self, chosen: Ints | Flags | slice) -> "Scored":
        return Scored._make(None if values is None else values[chosen] for values in self)

    def first(self, k: int | None) -> "Scored":
        """At most k pairs of each src, of pairs that are grouped by it."""
        return self.take(np.append(np.ones(min(k, len(self.src)), bool), self.src[k:] != self.src[:-k])) if k else self

    def as_lists(self, block: range) -> pa.RecordBatch:
        """A row for each vertex of the block, from pairs that are grouped by src."""
        return by_vertex(block, **{name: values for name, values in self._asdict().items() if values is not None})


@dataclass(frozen=True)
class Lists:
    """A similarity table by vertex number."""

    table: StoredTable  # by vertex: lists of dst and the scores; `unsettled` if a closer pair may be missing
    blocks: tuple[range, ...]  # one for each part
    rows: int
    sources: int  # that have any row
    unsettled: int = 0

    def of(self, numbers: Ints | range) -> Scored:
        numbers = numbers_in(numbers) if isinstance(numbers, range) else numbers
        rows = self.table.take(numbers)
        columns = {name: flatten(rows[name])[1] for name in Scored._fields[1:] if name in rows.schema.names}
        return Scored(numbers[owners(flatten(rows["dst"])[0])], **columns)
