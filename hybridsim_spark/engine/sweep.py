"""The sweep: one pass over all pairs that shortlists candidates, and a proof that it missed none.

With H = cS + (1 − c)SPᵀ, a symmetric score is (H + Hᵀ) / 2. A task computes rows of H with no shuffle,
and keeps the best few of each row and each column. A pair on neither of a vertex's two lists scores
at most the mean of their least values, the *cutoff*. So once the listed pairs are scored exactly, a
vertex whose k-th score reaches its cutoff is *settled*. The others go the direct route.

Where a task can compute the whole score, as for a linear measure, one list is enough.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hybridsim_spark.arrays import Flags, Floats, Ints, distinct, pair_keys, split_keys
from hybridsim_spark.engine.blocks import Blocks, Plan
from hybridsim_spark.engine.direct import direct, selected
from hybridsim_spark.engine.layout import shortlist_depth
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.engine.scoring import score
from hybridsim_spark.engine.selection import SLACK, Scored, Selection
from hybridsim_spark.kernels.bags import SparseRows
from hybridsim_spark.kernels.shortlists import NOBODY, Shortlists, Side, offer
from hybridsim_spark.spark.post import Letter, Mail


def sweep(blocks: Blocks, selection: Selection) -> Mail:
    """Return scored pairs, to the slices of their `src`, among which are all the selected ones."""
    post, layout, steps = blocks.post, blocks.layout, _Steps(blocks.plan, selection)
    grid = (layout.blocks, layout.slices)
    with post.stages.step(f"{selection.table}: sweep"):
        lists = post.deliver(
            steps.shortlist, grid[0] * grid[1], blocks.patches.spread(grid, 0), blocks.slices.spread(grid, 1)
        )
        merged = post.keep(post.deliver(steps.merge, layout.slices, lists))
    with post.stages.step(f"{selection.table}: score"):
        result = post.keep(score(blocks, merged.only("candidates"), steps.settle, merged.only("cutoffs")))
        open_rows = sum(post.collect(result.only("tally")))
    if not open_rows:
        return result.only("scored")
    return result.only("scored") + direct(
        blocks, partial(selected, blocks.plan, selection), open_rows, result.only("open")
    )


@dataclass(frozen=True)
class _Steps:
    plan: Plan
    selection: Selection

    @property
    def two_sided(self) -> bool:
        return bool(self.selection.blend.backward) and not self.plan.scorer.linear

    @property
    def depth(self) -> int:
        k, size = self.selection.k, self.plan.layout.size
        return shortlist_depth(k, size) if self.two_sided or not k else min(k + 6, size)

    def shortlist(self, task: int, patches: list[Patch], slices: Iterable[Patch]) -> Iterator[Letter]:
        """Sweep one slice of queries over one block of targets."""
        layout, scorer, blend = self.plan.layout, self.plan.scorer, self.selection.blend
        block, slice_ = divmod(task, layout.slices)
        targets = patches[0] if blend.forward else patches[0].bare()
        if self.two_sided:
            blend = blend._replace(forward=2 * blend.forward, backward=0.0)
        relative, absolute = scorer.strip_error(targets)
        # Lowered, so that the lists can take too much but never too little.
        floor = (self.selection.floor - absolute) - abs(self.selection.floor) * (relative + 1e-6)
        for queries in slices:
            rows = self._side(queries, queries.is_source, self.depth, floor)
            columns = self._side(
                targets, targets.is_source & self.two_sided, self.depth if self.two_sided else 1, floor
            )
            barred = SparseRows.of(queries.barred)
            for first, asked, values in scorer.strips(queries, targets, blend):
                offer(values, first, asked.start, asked.stop - asked.start, rows, columns, barred)
            for lists in (rows.lists, columns.lists):
                np.add(lists.values * (1 + relative), absolute, out=lists.values, where=lists.partners != NOBODY)
            yield Letter("lists", slice_, ("rows", rows.lists))
            for other in range(block * layout.cuts, (block + 1) * layout.cuts) if self.two_sided else ():
                part = targets.rows_of(layout.numbers_of(other))
                yield Letter("lists", other, ("columns", Shortlists._make(array[part] for array in columns.lists)))

    def _side(self, patch: Patch, wanted: Flags, depth: int, floor: float) -> Side:
        return Side.of(
            patch.numbers,
            patch.is_target,
            Shortlists.empty(wanted, depth, floor, self.plan.scorer.strip_type),
        )

    def merge(self, slice_: int, parts: Iterable[tuple[str, Shortlists]]) -> Iterator[Letter]:
        sides: dict[str, Shortlists] = {}
        for side, lists in parts:
            sides[side] = sides[side].merged(lists) if side in sides else lists
        numbers, hubs = self.plan.layout.numbers_of(slice_), self.plan.layout.hubs
        if not len(numbers):
            return
        # A sweep cannot score a hub, so every hub is a candidate of every source.
        is_source = sides["rows"].values[:, :1] < np.inf
        partners = np.hstack([*(lists.partners for lists in sides.values()), np.where(is_source, hubs, NOBODY)])
        yield Letter("candidates", slice_, distinct(pair_keys(numbers[:, None], partners)[partners != NOBODY]))

        full = np.array([(lists.partners != NOBODY).all(axis=1) for lists in sides.values()])
        least = np.where(full, [lists.values[:, 0].astype(float) for lists in sides.values()], self.selection.floor)
        cutoffs = np.where(full.any(axis=0), least.mean(axis=0), -np.inf)
        cutoffs[np.isin(numbers, hubs) & is_source[:, 0]] = np.inf
        yield Letter("cutoffs", slice_, cutoffs)

    def settle(self, slice_: int, patch: Patch, cutoffs: list[Floats], scored: Iterable[Scored]) -> Iterator[Letter]:
        if not cutoffs:
            return
        numbers = self.plan.layout.numbers_of(slice_)
        chosen = Scored.concatenate(list(self.selection.reduce(scored)))
        rows = split_keys(chosen.keys)[0] - numbers[0]
        settled = self._settled(cutoffs[0], rows, self.selection.closeness(chosen))
        yield Letter("scored", slice_, chosen.take(settled[rows]))
        if not settled.all():
            yield Letter("open", slice_ // self.plan.layout.cuts, numbers[~settled])
            yield Letter("tally", 0, int((2 + np.diff(patch.shares.indptr)[patch.rows_of(numbers[~settled])]).sum()))

    def _settled(self, cutoffs: Floats, rows: Ints, closeness: Floats) -> Flags:
        settled = (cutoffs == -np.inf) | (cutoffs < self.selection.floor)
        if self.selection.k:
            kth = np.full(len(cutoffs), np.inf)
            np.minimum.at(kth, rows, closeness)
            best = np.inf if self.plan.scorer.best is None else self.selection.sign * self.plan.scorer.best
            filled = np.bincount(rows, minlength=len(cutoffs)) == self.selection.k
            settled |= filled & (np.minimum(cutoffs, best) <= kth + SLACK / 2)
        return settled
