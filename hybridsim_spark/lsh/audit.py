"""Measuring recall against exact rows for a seeded sample of sources."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hybridsim_spark.arrays import Ints, positions_in, split_keys
from hybridsim_spark.engine.blocks import Blocks
from hybridsim_spark.engine.census import Census, Sample, take_census
from hybridsim_spark.engine.selection import SLACK, Selection
from hybridsim_spark.lsh.lists import Ranked
from hybridsim_spark.spark.post import Letter, Mail

FIRST_SAMPLE = 300
ENOUGH_PAIRS, ENOUGH_SOURCES = 1000, 100
Z = 1.96


def rounded_down(recall: float) -> str:
    """Rounded up, a recall could seem to meet a target that it misses."""
    return f"{math.floor(round(1000 * recall, 6)) / 1000:.3f}"


@dataclass(frozen=True)
class Recall:
    """The share of the true pairs that were found. It is None if the sample holds no true pair."""

    value: float | None
    low: float  # the 95% confidence interval
    high: float
    true_pairs: int
    sampled_share: float

    @classmethod
    def of(cls, hits: Ints, counts: Ints, sampled_share: float) -> "Recall":
        """A Wilson interval. A vertex's pairs tend to be found or missed together, so they count as fewer."""
        total = int(counts.sum())
        if not total:
            return cls(1.0, 1.0, 1.0, 0, 1.0) if sampled_share >= 1 else cls(None, 0.0, 1.0, 0, sampled_share)
        value = float(hits.sum() / total)
        if sampled_share >= 1:
            return cls(value, value, value, total, 1.0)
        variance = float(((hits - value * counts) ** 2).sum()) / total**2
        trials = min(total, value * (1 - value) / variance) if variance > 1e-18 else len(counts)
        trials /= 1 - sampled_share
        centre = (value + Z**2 / (2 * trials)) / (1 + Z**2 / trials)
        margin = Z / (1 + Z**2 / trials) * math.sqrt(value * (1 - value) / trials + Z**2 / (4 * trials**2))
        return cls(
            value,
            max(0.0, min(value, centre - margin)),
            min(1.0, max(value, centre + margin)),
            total,
            sampled_share,
        )

    def __str__(self) -> str:
        if self.value is None:
            return f"unknown, as the sample of {self.sampled_share:.1%} of the vertices has no true pair"
        interval = f"95% interval {rounded_down(self.low)} to {self.high:.3f}"
        return f"{rounded_down(self.value)} ({interval}, from {self.true_pairs:,} true pairs)"


@dataclass(frozen=True)
class Audit:
    blocks: Blocks
    selection: Selection
    truth: Census
    sampled_share: float

    @classmethod
    def prepare(cls, blocks: Blocks, selection: Selection, sources: int, seed: int) -> "Audit":
        """Under a high threshold most vertices have no pair, so the sample grows until it has enough."""
        budget = min(1.0, max(3000, min(sources / 4, 4e8 / blocks.layout.size)) / sources)
        sample = Sample(seed, min(1.0, FIRST_SAMPLE / sources))
        truth = take_census(blocks, selection, sample, sources)
        while sample.high < budget:
            lack = max(ENOUGH_PAIRS / max(1, truth.counts.sum()), ENOUGH_SOURCES / max(1, len(truth.counts)))
            if lack <= 1:
                break
            sample = Sample(seed, min(budget, 1.5 * lack * sample.high), sample.high)
            truth = truth.joined(take_census(blocks, selection, sample, sources))
        return cls(blocks, selection, truth, sample.high)

    @property
    def expected_rows(self) -> float:
        return self.truth.counts.sum() / self.sampled_share

    def measure(self, lists: Mail) -> Recall:
        post = self.blocks.post
        counted = post.deliver(partial(_count, self.selection, self.truth), self.blocks.layout.slices, lists)
        hits = sum(post.collect(counted), np.zeros_like(self.truth.counts))
        return Recall.of(np.minimum(hits, self.truth.counts), self.truth.counts, self.sampled_share)


def _count(selection: Selection, truth: Census, slice_: int, lists: Iterable[Ranked]) -> Iterator[Letter]:
    """Count each sampled source's found pairs that are as close as its true ones. Ties do not matter."""
    parts = [part.take(np.isin(part.keys >> 32, truth.numbers)) for part in lists]
    found = Ranked.union(parts).selected(selection)
    rows = positions_in(truth.numbers, split_keys(found.keys)[0])
    yield Letter(
        "hits",
        0,
        np.bincount(rows[found.closeness >= truth.floors[rows] - SLACK], minlength=len(truth.numbers)),
    )
