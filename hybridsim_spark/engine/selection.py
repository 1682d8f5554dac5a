"""Which pairs a table holds.

The engine ranks by *closeness*: a similarity as it is, and a distance negated.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybridsim_spark.arrays import Flags, Floats, Ints, pair_keys, run_bounds
from hybridsim_spark.kernels.shortlists import best_of_rows
from hybridsim_spark.measures.scorer import Blend
from hybridsim_spark.settings import Settings, Table

DIGITS = 9  # scores that agree to this many decimals are tied
SLACK = 10.0**-DIGITS
NOISE = 1e-12  # what is left of a 0 after rounding errors
PENDING_PAIRS = 4_000_000


class Scored(NamedTuple):
    """Pairs (v, w) with content(v, w), neighbor(v, w) and neighbor(w, v)."""

    keys: Ints
    content: Floats
    forward: Floats
    backward: Floats

    @classmethod
    def concatenate(cls, parts: Sequence["Scored"]) -> "Scored":
        nothing = cls(np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty(0))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def take(self, chosen: Ints | Flags | slice) -> "Scored":
        return Scored._make(values[chosen] for values in self)


class Tile(NamedTuple):
    """The same three scores for every pair of some sources and some targets, both ascending."""

    src: Ints
    dst: Ints
    content: Floats
    forward: Floats
    backward: Floats
    eligible: Flags

    def take(self, marked: Flags) -> Scored:
        rows, columns = np.nonzero(marked)
        scores = (values[rows, columns] for values in (self.content, self.forward, self.backward))
        return Scored(pair_keys(self.src[rows], self.dst[columns]), *scores)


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
    def blend(self) -> Blend:
        """The weights that make closeness."""
        if self.table == "neighbor":
            return Blend(0.0, self.sign, 0.0)
        own = {"content": 1.0, "contextual": 0.0, "combined": self.content_weight}[self.table]
        return Blend(self.sign * own, self.sign * (1 - own) / 2, self.sign * (1 - own) / 2)

    @property
    def floor(self) -> float:
        """The least closeness that is selected."""
        if self.threshold is not None:
            return self.sign * self.threshold - SLACK - 1e-15 * abs(self.threshold)
        return NOISE if self.k and not self.distance else -np.inf

    def closeness(self, scores: Scored | Tile) -> Floats:
        own, forward, backward = self.blend
        if not backward:
            return own * scores.content if own else forward * scores.forward
        return own * scores.content + forward * (scores.forward + scores.backward)

    def mark(self, tile: Tile) -> Flags:
        """Mark the pairs of a tile that would be selected if it were the whole graph."""
        closeness = np.ascontiguousarray(self.closeness(tile))
        admitted = tile.eligible & (closeness >= self.floor)
        if not self.k:
            return admitted
        closeness.round(DIGITS, out=closeness)
        closeness[~admitted] = -np.inf
        bounds = np.arange(len(tile.src) + 1) * len(tile.dst)
        return best_of_rows(bounds, closeness.ravel(), self.k).reshape(admitted.shape)

    def reduce(self, parts: Iterable[Scored]) -> Iterator[Scored]:
        """Keep the selected ones of a stream of distinct pairs. A top-k comes as one part, sorted by key."""
        admitted = (part.take(self.closeness(part) >= self.floor) for part in parts)
        if not self.k:
            yield from admitted
            return
        best, pending = Scored.concatenate([]), []
        for part in admitted:
            pending.append(part)
            if sum(len(waiting.keys) for waiting in pending) > max(PENDING_PAIRS, len(best.keys)):
                best, pending = self._top(Scored.concatenate([best, *pending]), self.k), []
        yield self._top(Scored.concatenate([best, *pending]), self.k)

    def _top(self, scored: Scored, k: int) -> Scored:
        order = np.argsort(scored.keys, kind="stable")
        return scored.take(order[top_of_sources(scored.keys[order], self.closeness(scored)[order], k)])


def top_of_sources(keys: Ints, closeness: Floats, k: int) -> Flags:
    """Among sorted pair keys, mark each source's k closest. Ties go to the lowest `dst`."""
    return best_of_rows(run_bounds(keys >> 32), closeness.round(DIGITS), k)
