"""Figures from a sample, with their noise."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.core.intervals import effective_trials, wilson
from hybridsim_spark.kernels.topk import SLACK, tied


@dataclass(frozen=True)
class Figure:
    """A share between 0 and 1. Its variance is the sum of the squared influences of the sample's units.

    Two figures from one sample are compared unit by unit, which shows differences that their intervals would hide.
    """

    value: float
    influences: Floats

    @classmethod
    def ratio(cls, hits: Ints, chances: Ints) -> "Figure | None":
        """All hits over all chances, where each unit has some of both."""
        total = chances.sum()
        return cls(float(value := hits.sum() / total), (hits - value * chances) / total) if total else None

    @classmethod
    def auc(cls, positives: Floats, negatives: Floats) -> "Figure | None":
        """The area under the ROC curve, with DeLong's variance."""
        if not len(positives) or not len(negatives):
            return None
        wins, losses = _shares_below(positives, negatives), 1 - _shares_below(negatives, positives)
        value = float(wins.mean())
        return cls(value, np.concatenate([(wins - value) / len(wins), (losses - value) / len(losses)]))

    @property
    def interval(self) -> list[float]:
        return list(wilson(self.value, effective_trials(self.value, self.influences)))

    def beats(self, other: "Figure", errors: float) -> bool:
        """Whether it leads by more than so many standard errors. For accuracies this is McNemar's test."""
        lead, gaps = self.value - other.value, self.influences - other.influences
        return lead > SLACK + errors * math.sqrt(gaps @ gaps + lead**2 / len(gaps))


Figures = dict[str, Figure | None]  # by name; None for one that the sample cannot give


def errors_among(rivals: int) -> float:
    """The lead that any of so many equally good rivals reaches at most once in 20 samples (Bonferroni's bound)."""
    return NormalDist().inv_cdf(1 - 0.05 / rivals)


def _shares_below(values: Floats, others: Floats) -> Floats:
    """For each value, the share of the others that are less. A tie counts half."""
    values, others = tied(values), np.sort(tied(others))
    return (np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")) / (2 * len(others))
