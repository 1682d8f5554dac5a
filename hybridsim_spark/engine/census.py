"""The exact answer for a seeded sample of sources, in brief. It forecasts a table's size, and audits lsh."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from hybridsim_spark.arrays import Flags, Floats, Ints, scramble, split_keys
from hybridsim_spark.engine.blocks import Blocks, Plan
from hybridsim_spark.engine.direct import direct, rows_per_source, selected
from hybridsim_spark.engine.selection import Selection, Tile
from hybridsim_spark.spark.post import Letter


@dataclass(frozen=True)
class Sample:
    """The vertices whose seeded random rank, between 0 and 1, is from `low` up to `high`."""

    seed: int
    high: float
    low: float = 0.0

    def __call__(self, numbers: Ints) -> Flags:
        ranks = (scramble(numbers, -self.seed - 2) >> np.uint64(11)) / 2**53
        return (ranks >= self.low) & (ranks < self.high)

    def of(self, vertices: DataFrame) -> DataFrame:
        """Return the sampled ones of a table's `number` column."""

        def keep(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (batch.filter(self(batch["number"].to_numpy())) for batch in batches)

        return vertices.select("number").mapInArrow(keep, "number int")


class Census(NamedTuple):
    """The sampled sources that have any selected pair."""

    numbers: Ints
    counts: Ints
    floors: Floats  # the least closeness that is selected for each

    def joined(self, other: "Census") -> "Census":
        order = np.argsort(np.concatenate([self.numbers, other.numbers]))
        return Census._make(np.concatenate(both)[order] for both in zip(self, other, strict=True))


def take_census(blocks: Blocks, selection: Selection, sample: Sample, sources: int) -> Census:
    rows = max(1, sources * (min(sample.high, 1) - sample.low)) * rows_per_source(blocks)
    parts = blocks.post.collect(direct(blocks, partial(_summarise, blocks.plan, selection), rows, sample))
    if selection.k:
        (best,) = selection.reduce(parts)
        src, counts, closeness = (
            split_keys(best.keys)[0],
            np.ones(len(best.keys), int),
            selection.closeness(best),
        )
    else:
        src, counts = np.hstack([np.empty((2, 0), int), *parts])
        closeness = np.full(len(src), selection.floor)
    numbers, rows_of = np.unique(src, return_inverse=True)
    floors = np.full(len(numbers), np.inf)
    np.minimum.at(floors, rows_of, closeness)
    return Census(numbers, np.bincount(rows_of, counts, len(numbers)).astype(int), floors)


def _summarise(plan: Plan, selection: Selection, tile: Tile) -> Iterator[Letter]:
    """Only a top-k is few enough to send to the driver. Of other selections, the counts will do."""
    if selection.k:
        yield from selected(plan, selection, tile)
    else:
        counts = selection.mark(tile).sum(axis=1)
        yield Letter("counts", 0, np.array([tile.src, counts])[:, counts > 0])
