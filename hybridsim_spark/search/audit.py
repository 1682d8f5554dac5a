"""Measuring recall against exact rows for a seeded sample of sources."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints, draws, pair_keys
from hybridsim_spark.core.arrow import Batches, columns_of
from hybridsim_spark.core.intervals import effective_trials, wilson
from hybridsim_spark.scoring.lists import Lists, Scored
from hybridsim_spark.scoring.neighborhoods import Graph
from hybridsim_spark.scoring.rules import Rules, Sample
from hybridsim_spark.scoring.selection import Selection, lowered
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


@dataclass(frozen=True)
class Audit:
    """The exact lists of the sources whose seeded draw is from `start`, for a share of all draws.

    A search is tuned and stopped by one sample, which flatters it. So the recall is reported from the next, `held_out`.
    """

    truth: Lists  # of both samples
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
            if both == 1:  # the recall is then no estimate
                return cls(truth, selection, seed, 1.0)
            if lack <= 1 or share >= most:
                return cls(truth, selection, seed, share)
            share = min(most, 1.5 * lack * share)

    @property
    def held_out(self) -> "Audit":
        return replace(self, start=self.sampled_share % 1)

    @property
    def expected_rows(self) -> float:
        return self.truth.rows / min(1.0, 2 * self.sampled_share)

    def measure(self, lists: Lists, trial: Callable[[Ints], Batches] | None = None) -> Recall:
        """Count the found pairs that are as close as their source's true ones, so that ties do not matter.

        A `trial` makes a pass's proposals for some sources. The recall is then what it would be after that pass.
        """
        true = self._true_pairs()
        numbers, rows, counts = np.unique(true.src, return_inverse=True, return_counts=True)
        floors, found = np.full(len(numbers), np.inf), lists.of(numbers)
        np.minimum.at(floors, rows, self.selection.closeness(true))
        proposed = pair_keys(*columns_of(trial(numbers) if trial else (), src=np.int32, dst=np.int32))
        gained = rows[np.isin(true.keys, proposed) & ~np.isin(true.keys, found.keys)]
        rows = np.searchsorted(numbers, found.src)
        matched = rows[self.selection.closeness(found) >= lowered(floors[rows])]
        hits = np.bincount(np.append(matched, gained), minlength=len(numbers))
        return Recall.of(np.minimum(hits, counts), counts, self.sampled_share)

    def long_list(self) -> int:
        """The length of list that nine in ten true pairs are on at most."""
        counts = np.unique(self._true_pairs().src, return_counts=True)[1]
        return int(np.quantile(np.repeat(counts, counts), 0.9)) if len(counts) else 1

    def least_proxy(self, proxies: Callable[[Ints, Ints], Floats], round: int) -> float:
        """A little under the proxy that nearly all true pairs reach, and lower in each round."""
        least = self.quantile(proxies, 0.02 / round**2, -np.inf)
        return least - 0.05 * round * abs(least) - 1e-6

    def quantile(self, values: Callable[[Ints, Ints], Floats | Ints], share: float, default: float) -> float:
        """Of some value of the true pairs; the default if there are none."""
        true = self._true_pairs()
        true = true.take(slice(None, None, 1 + len(true.src) // MOST_CALIBRATED))
        return float(np.quantile(values(true.src, true.dst), share)) if len(true.src) else default

    def _true_pairs(self) -> Scored:
        both = Scored.union([self.truth.of(block) for block in self.truth.blocks])
        drawn = draws(both.src, self.seed)
        return both.take((self.start <= drawn) & (drawn < self.start + self.sampled_share))


def audit_shares(graph: Graph, rules: Rules, selection: Selection) -> tuple[float, float]:
    """The share of the sources that is audited at first, and the most that may be.

    A larger sample narrows the interval, and so spares passes that only its noise would have asked for.
    """
    each = (audit_seconds(graph, selection, 2 * AUDITED) - audit_seconds(graph, selection, AUDITED)) / AUDITED
    first = min(MOST_AUDITED, AUDITED + AUDIT_SHARE * search_seconds(graph, selection) / max(each, 1e-9))
    most = max(3000, min(rules.sources / 4, 4e8 / rules.size))
    return min(1.0, first / rules.sources), min(1.0, most / rules.sources)
