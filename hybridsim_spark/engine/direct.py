"""The direct route: all of some sources' scores, from their own content rows and their neighbours'.

It costs about 1 + degree times as much as a sweep, and needs no second step.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from hybridsim_spark.arrays import Flags, Ints, groups, spans
from hybridsim_spark.engine.blocks import Blocks, Plan
from hybridsim_spark.engine.layout import TASK_SECONDS
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.engine.selection import Scored, Selection, Tile
from hybridsim_spark.spark.post import Letter, Mail

CELL_BYTES = 64  # the working memory for one pair of a tile
MOST_CELLS = 1 << 21  # larger tiles only leave the cache
MOST_TEAMS = 4096

Pick = Callable[[Tile], Iterable[Letter]]


class _Errand(NamedTuple):
    """Some sources, and which share of the targets to score them with."""

    sources: Patch
    share: int
    shares: int


def rows_per_source(blocks: Blocks) -> float:
    """How many rows of content scores a typical source needs."""
    return 3 if blocks.plan.scorer.linear else 2 + blocks.mean_degree


def direct_seconds(blocks: Blocks, rows: float, targets: int) -> float:
    """Roughly, the core-seconds for that many rows of content scores."""
    return rows * targets * (2 * blocks.plan.scorer.nanoseconds + 3) * 1e-9


def direct(blocks: Blocks, pick: Pick, rows: float, among: Callable[[Ints], Flags] | Mail | None = None) -> Mail:
    """Call `pick` on tiles that together pair each source with each target.

    `among` narrows the sources: a test of vertex numbers, or mail of numbers to their blocks. `rows` is
    roughly how many rows of content scores they need.
    """
    post, plan, count = blocks.post, blocks.plan, blocks.layout.blocks
    seconds = direct_seconds(blocks, rows, blocks.layout.size) / count
    # Each team is sent every patch, which is not worth it for a few rows.
    teams = 2 * math.ceil(min(seconds / (4 * TASK_SECONDS), rows / 2000, MOST_TEAMS))
    listed, test = (among, None) if isinstance(among, Mail) else (Mail(), among)
    cut = partial(_cut, plan, isinstance(among, Mail), test, teams, max(256, rows / (4 * teams)))
    errands = post.deliver(cut, count, blocks.patches, listed)
    grid = (count, teams)
    return post.deliver(
        partial(_run, plan, pick), count * teams, blocks.patches.spread(grid, 0), errands.spread(grid, 1)
    )


def selected(plan: Plan, selection: Selection, tile: Tile) -> Iterator[Letter]:
    """A `pick` that sends what may be selected to the slice of its `src`."""
    return by_slice(plan, tile.take(marked(plan, selection, tile)))


def marked(plan: Plan, selection: Selection, tile: Tile) -> Flags:
    apart = plan.scorer.apart(tile.src, tile.dst) if selection.k else None
    return selection.mark(tile if apart is None else tile._replace(eligible=tile.eligible & ~apart))


def by_slice(plan: Plan, scored: Scored) -> Iterator[Letter]:
    for slice_, pairs in groups(plan.layout.slice_of(scored.keys >> 32)):
        yield Letter("scored", slice_, scored.take(pairs))


def _cut(
    plan: Plan, only_listed: bool, test: Callable[[Ints], Flags] | None, teams: int, most_rows: float,
    block: int, patches: list[Patch], listed: Iterable[Ints],
) -> Iterator[Letter]:  # fmt: skip
    (patch,) = patches
    wanted = patch.is_source & (test(patch.numbers) if test else True)
    if only_listed:
        wanted &= np.isin(patch.numbers, np.concatenate([[-1], *listed]))
    rows = np.flatnonzero(wanted)
    costs = 2 + np.diff(patch.shares.indptr)[rows]
    widest = int(np.diff(plan.layout.starts).max())
    height = max(1, min(plan.task_bytes // 2 // (CELL_BYTES * widest), max(64, MOST_CELLS // widest // 64 * 64)))
    team = block
    for span in spans(costs, most_rows, height):
        # A source with very many neighbours is shared out by target, so that no task is far slower than the rest.
        shares = min(teams, math.ceil(costs[span].sum() / most_rows))
        sources = patch.restrict(rows[span])
        for share in range(shares):
            team += 1
            yield Letter("errand", team % teams, _Errand(sources, share, shares))


def _run(plan: Plan, pick: Pick, task: int, patches: list[Patch], errands: Iterable[_Errand]) -> Iterator[Letter]:
    everyone = patches[0].restrict(np.flatnonzero(patches[0].is_target))
    for sources, share, shares in errands:
        targets = everyone.restrict(np.array_split(np.arange(len(everyone)), shares)[share])
        if len(targets):
            _, forward = targets.seen_from(plan.scorer, sources)
            content, backward = sources.seen_from(plan.scorer, targets)
            yield from pick(
                Tile(sources.numbers, targets.numbers, content, forward.T, backward, sources.eligible(targets))
            )
