"""Each vertex's closest partners so far."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybridsim_spark.arrays import Flags, Floats, Ints, groups, pair_keys, run_bounds, split_keys
from hybridsim_spark.engine.layout import Layout
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.engine.selection import PENDING_PAIRS, Scored, Selection, top_of_sources
from hybridsim_spark.spark.post import Letter


class Ranked(NamedTuple):
    """Pairs with their exact closeness."""

    keys: Ints
    closeness: Floats

    @classmethod
    def union(cls, parts: Sequence["Ranked"]) -> "Ranked":
        """Sort by key, and drop repeats."""
        joined = cls(*map(np.concatenate, zip(cls(np.empty(0, np.int64), np.empty(0)), *parts, strict=True)))
        order = np.argsort(joined.keys)
        return joined.take(order[run_bounds(joined.keys[order])[:-1]])

    def take(self, chosen: Ints | Flags) -> "Ranked":
        return Ranked(self.keys[chosen], self.closeness[chosen])

    def top(self, k: int) -> "Ranked":
        return self.take(top_of_sources(self.keys, self.closeness, k))

    def selected(self, selection: Selection) -> "Ranked":
        admitted = self.take(self.closeness >= selection.floor)
        return admitted.top(selection.k) if selection.k else admitted


@dataclass(frozen=True)
class Keeper:
    """Decides what stays on the lists: all that may be selected, and the next best, which lead to more."""

    layout: Layout
    selection: Selection

    @property
    def depth(self) -> int:
        return max(20, 3 * (self.selection.k or 0) // 2)

    def trim(self, parts: Sequence[Ranked]) -> Ranked:
        ranked = Ranked.union(parts)
        kept = top_of_sources(ranked.keys, ranked.closeness, self.depth)
        return ranked.take(kept if self.selection.k else kept | (ranked.closeness >= self.selection.floor))

    def absorb(self, slice_: int, patch: Patch, earlier: list[Ranked], scored: Iterable[Scored]) -> Iterator[Letter]:
        """Add scored pairs to a slice's lists. Where the score is symmetric, tell the partners too."""
        parts = earlier
        for part in scored:
            parts.append(Ranked(part.keys, self.selection.closeness(part)))
            if sum(len(waiting.keys) for waiting in parts[1:]) > max(PENDING_PAIRS, len(parts[0].keys)):
                parts = [self.trim(parts)]
        lists = self.trim(parts)
        yield Letter("lists", slice_, lists)
        if self.selection.table != "neighbor":
            told = lists.take(patch.is_target[patch.rows_of(split_keys(lists.keys)[0])])
            src, dst = split_keys(told.keys)
            for other, pairs in groups(self.layout.slice_of(dst)):
                yield Letter("lists", other, Ranked(pair_keys(dst[pairs], src[pairs]), told.closeness[pairs]))
