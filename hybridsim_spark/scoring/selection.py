"""Which pairs a table holds.

The engine ranks by *closeness*: a similarity as it is, and a distance negated.
"""

from dataclasses import dataclass

import numpy as np

from hybridsim_spark.core.arrays import NOISE, Floats, frozen, run_bounds
from hybridsim_spark.core.settings import Settings, Table
from hybridsim_spark.kernels.topk import best_of_rows, lowered, tied
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.lists import Scored


@dataclass(frozen=True)
class Selection:
    table: Table
    content_weight: float
    distance: bool
    k: int | None = None
    threshold: float | None = None

    @classmethod
    def of(cls, settings: Settings, table: Table, distance: bool) -> "Selection":
        return cls(table, settings.content_weight, distance, settings.k, settings.threshold)

    @property
    def sign(self) -> float:
        return -1.0 if self.distance else 1.0

    @property
    def closeness(self) -> Blend:
        return Blend(*(self.sign * weight for weight in Blend.of(self.table, self.content_weight)))

    @property
    def floor(self) -> float:
        """The least closeness that is selected."""
        if self.threshold is not None:
            return float(lowered(self.sign * self.threshold)) - (0 if self.distance else NOISE)
        return NOISE if self.k and not self.distance else -np.inf

    def ranking(self, scored: Scored) -> Floats:
        """Closeness, in which ties are equal."""
        return tied(self.closeness(scored))

    def apply(self, scored: Scored) -> Scored:
        """Select among pairs that are sorted by src and dst. A top-k comes closest first, and ties by dst."""
        closeness = self.closeness(scored)
        kept = np.flatnonzero(closeness >= self.floor)
        if self.k:
            kept = kept[best_of_rows(run_bounds(scored.src[kept]), frozen(closeness[kept]), min(self.k, len(kept)))]
        return scored.take(kept)

    def kth(self, block: range, chosen: Scored, default: float) -> Floats:
        """Each vertex's k-th closeness among pairs that `apply` chose, or the default where it has fewer."""
        counts, found = np.bincount(chosen.src - block.start, minlength=len(block)), np.full(len(block), default)
        full = counts == self.k
        found[full] = self.closeness(chosen)[np.cumsum(counts)[full] - 1]
        return found
