"""Confidence intervals for a share that was measured on a sample."""

import math
from statistics import NormalDist

from hybridsim_spark.core.arrays import Floats

Z_95 = NormalDist().inv_cdf(0.975)


def effective_trials(share: float, influences: Floats) -> float:
    """How many independent trials would have the same variance: the sum of the units' squared influences.

    Where the sample shows no variance, each unit counts as one trial.
    """
    variance = float(influences @ influences)
    return share * (1 - share) / variance if variance > 1e-18 else len(influences)


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Wilson's 95% interval. Rounding never takes it outside 0 to 1, or off the share."""
    spread = Z_95**2 / trials
    centre = (share + spread / 2) / (1 + spread)
    margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return max(0.0, min(share, centre - margin)), min(1.0, max(share, centre + margin))
