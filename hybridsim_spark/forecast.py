"""What a table will cost, from a sample."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from hybridsim_spark.engine.blocks import Plan
from hybridsim_spark.engine.census import Sample, take_census
from hybridsim_spark.engine.direct import direct_seconds, rows_per_source
from hybridsim_spark.engine.exact import PAIR_FACTOR, Exact
from hybridsim_spark.engine.layout import keeps_tiles
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.engine.selection import Selection
from hybridsim_spark.lsh.audit import FIRST_SAMPLE
from hybridsim_spark.measures import Corpus
from hybridsim_spark.measures.scorer import Blend
from hybridsim_spark.spark.post import Letter

log = logging.getLogger(__name__)

LONG_SECONDS = 120  # of core time
SAMPLE_SECONDS = 10
SCORE_BYTES = 28  # a row's four scores in Parquet
ROW_SECONDS = 3e-6  # to select, join and write a row
LSH_PAIRS, LSH_SECONDS = 200, 1e-3  # for each vertex in a top-10: exact scores, and all else


@dataclass(frozen=True)
class Estimate:
    pairs: int  # to select from
    rows: int
    bytes: int  # as Parquet, without any `show` columns
    core_hours: dict[str, float]  # for each method that can make the table


@dataclass
class Forecast:
    corpus: Corpus
    exact: Exact
    selection: Selection

    @property
    def pairs(self) -> int:
        """How many pairs there are to select from, at most."""
        sources, targets = self.exact.sources, self.exact.targets
        return sources * targets - max(0, sources + targets - self.corpus.vertices.size)

    @property
    def most_rows(self) -> int:
        return min(self.pairs, self.exact.sources * (self.selection.k or self.exact.targets))

    @cached_property
    def rows(self) -> float:
        blocks, sources = self.exact.blocks, self.exact.sources
        if not self.most_rows or (self.selection.threshold is None and not self.selection.k):
            return self.most_rows
        affordable = SAMPLE_SECONDS / direct_seconds(blocks, rows_per_source(blocks), self.exact.targets)
        share = min(1.0, min(max(affordable, 30), 2 * FIRST_SAMPLE) / sources)
        counts = take_census(blocks, self.selection, Sample(self.corpus.settings.seed, share), sources).counts
        if self.selection.threshold is None:  # how many happened to be sampled is only noise here
            return (
                self.most_rows
                if len(counts) and counts.min() == self.selection.k
                else min(self.most_rows, counts.sum() / share)
            )
        return min(self.most_rows, counts.sum() / share)

    @cached_property
    def slowness(self) -> float:
        """How the measure's speed on these executors compares with the one that it declares."""
        blocks = self.exact.blocks
        timed = blocks.post.deliver(partial(_time, blocks.plan), 1, blocks.patches.only_task(0))
        return blocks.post.collect(timed)[0] / blocks.plan.scorer.nanoseconds

    def exact_seconds(self) -> float:
        return min(self.exact.seconds(self.selection).values())

    def lsh_seconds(self) -> float:
        blocks, depth = self.exact.blocks, max(1, (self.selection.k or 10) / 10)
        rows = rows_per_source(blocks)
        return blocks.layout.size * depth * (LSH_PAIRS * self._pair_seconds + LSH_SECONDS) + direct_seconds(
            blocks, FIRST_SAMPLE * rows, self.exact.targets
        )

    def lsh_gain(self) -> float:
        """How many times as fast as the exact method lsh should be."""
        return self.exact_seconds() / self.lsh_seconds()

    def estimate(self) -> Estimate:
        seconds = {"exact": self.exact_seconds()} | ({"lsh": self.lsh_seconds()} if self._searchable() else {})
        return self._estimate(self.pairs, self.rows, seconds)

    def estimate_listed(self, pairs: int) -> Estimate:
        return self._estimate(pairs, pairs, {"exact": pairs * self._pair_seconds})

    def _estimate(self, pairs: int, rows: float, seconds: dict[str, float]) -> Estimate:
        """The kernels' time is scaled to the speed that a sample shows."""
        size = self.corpus.vertices.size
        hours = {
            method: (value * self.slowness + (rows + 20 * size) * ROW_SECONDS) / 3600
            for method, value in seconds.items()
        }
        id_bytes = self.corpus.vertices.id_bytes / size / 2  # ids repeat, and so compress
        return Estimate(pairs, round(rows), round(rows * (SCORE_BYTES + 2 * id_bytes)), hours)

    @property
    def _pair_seconds(self) -> float:
        blocks = self.exact.blocks
        return 2 * rows_per_source(blocks) * PAIR_FACTOR * blocks.plan.scorer.nanoseconds * 1e-9

    def _searchable(self) -> bool:
        threshold = self.selection.threshold
        if not self.exact.blocks.plan.scorer.hasher:
            return False
        if threshold is None:
            return bool(self.selection.k)
        return (1 - threshold if self.selection.distance else threshold) > 0

    def refuse_too_many_rows(self) -> None:
        settings = self.corpus.settings
        if self.most_rows > settings.max_rows:
            settings.require_rows_within_limit(self.rows, self.selection.table)

    def announce(self) -> None:
        """Say what a long exact run should take."""
        if self.exact_seconds() < LONG_SECONDS:
            return
        log.info(
            "The %s table should take about %s.",
            self.selection.table,
            core_time(self.exact_seconds() * self.slowness),
        )
        if self._searchable() and self.lsh_gain() > 3:
            log.info(
                "--method lsh should be about %.0f times as fast, and would miss a few pairs.",
                self.lsh_gain(),
            )


def core_time(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} core-hours" if seconds >= 3600 else f"{seconds / 60:.1f} core-minutes"


def _time(plan: Plan, block: int, patches: Iterable[Patch]) -> Iterator[Letter]:
    """Time the kernel on a spread of one block's vertices, in nanoseconds a content score."""
    (patch,), scorer = patches, plan.scorer

    def spread(count: float) -> Patch:
        return patch.restrict(np.unique(np.linspace(0, len(patch) - 1, max(2, round(count))).astype(int)))

    def run(queries: Patch) -> int:
        if keeps_tiles(scorer, plan.layout.size):
            return scorer.matrix(queries.own, (patch if scorer.by_rows else queries).own).size
        for _ in scorer.strips(queries, patch, Blend(0.5, 0.25, 0.25 * scorer.linear)):
            pass
        return len(queries) * (len(patch) if scorer.linear else len(patch.content))

    scores = 1e9 / scorer.nanoseconds  # about a second's worth
    square = keeps_tiles(scorer, plan.layout.size) and not scorer.by_rows
    queries = spread(math.sqrt(scores) if square else max(64, scores / len(patch.content)))
    run(spread(2))  # compiles the kernel
    start = time.perf_counter()
    done = run(queries)
    yield Letter("timing", 0, (time.perf_counter() - start) * 1e9 / done)
