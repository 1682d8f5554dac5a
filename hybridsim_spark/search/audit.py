"""Measuring recall against exact rows for a seeded sample of sources."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core.arrays import Floats, Ints, draws, pair_keys, split_keys
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.core.intervals import effective_trials, wilson
from hybridsim_spark.kernels.topk import lowered
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable
from hybridsim_spark.scoring.lists import Lists
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.rules import Rules, Sample
from hybridsim_spark.scoring.selection import Selection
from hybridsim_spark.search.effort import AUDITED, audit_seconds, search_seconds
from hybridsim_spark.search.exact import Exact

MOST_AUDITED, AUDIT_SHARE = 2000, 0.04  # more sources are audited while they add this little to the time
ENOUGH_PAIRS, ENOUGH_SOURCES = 1000, 100
MOST_CALIBRATED = 20_000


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
        trials = min(total, effective_trials(value, (hits - value * counts) / total))
        low, high = wilson(value, trials / (1 - sampled_share))
        return cls(value, low, high, total, sampled_share)

    def falls_short(self, target: float) -> bool:
        return self.value is None or self.value < target

    def surely_reaches(self, target: float) -> bool:
        """With nothing missed in the sample, more search could not be seen to help."""
        return self.low >= target or self.value == 1

    def __str__(self) -> str:
        if self.value is None:
            return f"unknown, as the sample of {self.sampled_share:.1%} of the vertices has no true pair"
        interval = f"95% interval {rounded_down(self.low)} to {self.high:.3f}"
        return f"{rounded_down(self.value)} ({interval}, from {self.true_pairs:,} true pairs)"


class Tally(NamedTuple):
    """What lists hold of the true pairs, for each audited source that has any."""

    sources: Ints
    hits: Ints
    counts: Ints
    missed: Ints  # the keys of the true pairs that a top-k lacks


@dataclass(frozen=True)
class Audit:
    """The exact lists of the sources whose seeded draw is from `start`, for a share of all draws.

    A search is tuned and stopped by one sample, which flatters it. So the recall is reported from the next, `held_out`.
    """

    truth: StoredTable  # the `src`, `dst` and `closeness` of both samples' pairs, sorted by src
    selection: Selection
    seed: int
    sampled_share: float
    start: float = 0.0

    @classmethod
    def prepare(cls, exact: Exact, rules: Rules, selection: Selection, seed: int, least_share: float = 0.0) -> "Audit":
        """Under a high threshold most vertices have no pair, so the sample grows until it has enough."""
        share, most = audit_shares(exact.graph, rules, selection)
        share = max(share, least_share)
        while True:
            both = min(1.0, 2 * share)
            truth = replace(exact, routes=[]).lists(rules.with_sources(Sample(seed, both), both), selection)
            lack = 2 * max(ENOUGH_PAIRS / max(1, truth.rows), ENOUGH_SOURCES / max(1, truth.sources))
            if both == 1 or lack <= 1 or share >= most:
                store, reads = partial(_store_pairs, truth, selection), [OwnBlock(truth.table)]
                pairs = StoredTable.of(exact.runner.map("list the true pairs", store, truth.blocks, reads=reads))
                return cls(pairs, selection, seed, 1.0 if both == 1 else share)  # of all, the recall is no estimate
            share = min(most, 1.5 * lack * share)

    @property
    def held_out(self) -> "Audit":
        return replace(self, start=self.sampled_share % 1)

    @property
    def expected_rows(self) -> float:
        return len(self.truth) / min(1.0, 2 * self.sampled_share)

    def measure(self, runner: Runner, lists: Lists) -> Recall:
        _, hits, counts, _ = self.tally(runner, lists)
        return Recall.of(hits, counts, self.sampled_share)

    def tally(self, runner: Runner, lists: Lists) -> Tally:
        found = runner.map("audit", partial(self._tally, lists), lists.blocks, reads=[self, OwnBlock(lists.table)])
        return Tally(*map(np.concatenate, zip(*found, strict=True)))

    def foretell(self, tally: Tally, trial: Callable[[Ints], Batches]) -> Recall:
        """The recall after a pass, from a `trial` that makes its proposals for some sources."""
        proposed = pair_keys(*columns_of(trial(tally.sources), src=np.int32, dst=np.int32))
        gained = np.searchsorted(tally.sources, split_keys(tally.missed[np.isin(tally.missed, proposed)])[0])
        hits = tally.hits + np.bincount(gained, minlength=len(tally.sources))
        return Recall.of(np.minimum(hits, tally.counts), tally.counts, self.sampled_share)

    def long_list(self) -> int:
        """The length of list that nine in ten true pairs are on at most."""
        counts = np.unique(self._true_pairs()[0], return_counts=True)[1]
        return int(np.quantile(np.repeat(counts, counts), 0.9)) if len(counts) else 1

    def least_proxy(self, proxies: Callable[[Ints, Ints], Floats], round: int) -> float:
        """A little under the proxy that nearly all true pairs reach, and lower in each round."""
        least = self.quantile(proxies, 0.02 / round**2, -np.inf)
        return least - 0.05 * round * abs(least) - 1e-6

    def quantile(self, values: Callable[[Ints, Ints], Floats | Ints], share: float, default: float) -> float:
        """Of some value of the true pairs; the default if there are none."""
        src, dst, _ = self._true_pairs()
        step = 1 + len(src) // MOST_CALIBRATED
        return float(np.quantile(values(src[::step], dst[::step]), share)) if len(src) else default

    def _tally(self, lists: Lists, block: range) -> Tally:
        """Count the found pairs that are as close as their source's true ones, so that ties do not matter."""
        src, dst, closeness = self._true_pairs(block)
        sources, rows, counts = np.unique(src, return_inverse=True, return_counts=True)
        if not len(sources):
            return Tally(sources, counts, counts, counts)
        floors, found = np.full(len(sources), np.inf), lists.of(sources)
        np.minimum.at(floors, rows, closeness)
        rows = np.searchsorted(sources, found.src)
        matched = rows[self.selection.closeness(found) >= lowered(floors[rows])]
        hits = np.minimum(np.bincount(matched, minlength=len(sources)), counts)
        keys = pair_keys(src, dst)[: None if self.selection.k else 0]
        return Tally(sources, hits, counts, keys[~np.isin(keys, found.keys)])

    def _true_pairs(self, block: range | None = None) -> tuple[Ints, Ints, Floats]:
        """Those of this sample, whose sources are in the block."""
        batches = self.truth.batches()
        if block:
            batches = (rows[slice(*np.searchsorted(rows["src"], [block.start, block.stop]))] for rows in batches)
        src, dst, closeness = columns_of(batches, src=np.int32, dst=np.int32, closeness=np.float64)
        drawn = draws(src, self.seed)
        kept = (self.start <= drawn) & (drawn < self.start + self.sampled_share)
        return src[kept], dst[kept], closeness[kept]


def _store_pairs(lists: Lists, selection: Selection, block: range) -> Part:
    pairs = lists.of(block)
    return Part.write(pa.record_batch({"src": pairs.src, "dst": pairs.dst, "closeness": selection.closeness(pairs)}))


def audit_shares(graph: Graph, rules: Rules, selection: Selection) -> tuple[float, float]:
    """The share of the sources that is audited at first, and the most that may be.

    A larger sample narrows the interval, and so spares passes that only its noise would have asked for.
    """
    each = (audit_seconds(graph, selection, 2 * AUDITED) - audit_seconds(graph, selection, AUDITED)) / AUDITED
    first = min(MOST_AUDITED, AUDITED + AUDIT_SHARE * search_seconds(graph, selection) / max(each, 1e-9))
    most = max(3000, min(rules.sources / 4, 4e8 / rules.size))
    return min(1.0, first / rules.sources), min(1.0, most / rules.sources)
