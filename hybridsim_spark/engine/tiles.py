"""The route for costly measures: each content score is computed once, and shuffled to where it is needed."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from hybridsim_spark.arrays import Floats
from hybridsim_spark.engine.blocks import Blocks, Plan
from hybridsim_spark.engine.direct import Pick
from hybridsim_spark.engine.layout import Layout
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.engine.selection import Tile
from hybridsim_spark.spark.post import Letter, Mail

Part = tuple[int, Floats]  # a first column, and a slice's scores from that column on


def content_tiles(blocks: Blocks) -> Mail:
    """Return all content scores, each row at the slice of its vertex."""
    layout = blocks.layout
    grid = (layout.blocks, layout.slices)
    inputs = blocks.patches.spread(grid, 0), blocks.slices.spread(grid, 1)
    with blocks.post.stages.step("content scores"):
        return blocks.post.keep(blocks.post.deliver(partial(_score, blocks.plan), grid[0] * grid[1], *inputs))


def from_tiles(blocks: Blocks, tiles: Mail, pick: Pick) -> Mail:
    """Call `pick` on a tile for each slice, with every vertex as a column."""
    post, layout = blocks.post, blocks.layout
    patches = blocks.patches.to_all(layout.slices)
    halves = post.deliver(partial(_send_halves, layout), layout.slices, blocks.slices, tiles, patches)
    # Averaging again is quicker than sending a slice's own means through the shuffle.
    return post.deliver(partial(_symmetrise, layout, pick), layout.slices, blocks.slices, tiles, halves, patches)


def _score(plan: Plan, task: int, patches: list[Patch], slices: Iterable[Patch]) -> Iterator[Letter]:
    layout, (patch,) = plan.layout, patches
    block, mine = divmod(task, layout.slices)
    in_block = range(block * layout.cuts, (block + 1) * layout.cuts)
    # Of two slices, the lower scores them if they are an odd number apart, so that all do half.
    others = [other for other in in_block if other == mine or (other > mine) == (other - mine) % 2]
    for queries in slices if others else ():
        columns = [patch.rows_of(layout.numbers_of(other)) for other in others]
        scores = plan.scorer.matrix(queries.own, patch.content[np.concatenate(columns)])
        for other, part in zip(others, np.hsplit(scores, np.cumsum([len(rows) for rows in columns])[:-1]), strict=True):
            yield Letter("tile", mine, (layout.slice_starts[other], part))
            if other != mine:
                yield Letter("tile", other, (layout.slice_starts[mine], part.T))


def _send_halves(
    layout: Layout, slice_: int, own: list[Patch], parts: list[Part], patches: Iterable[Patch]
) -> Iterator[Letter]:
    for queries in own:
        forward = _average(layout, queries, parts, patches).forward
        for other in range(layout.slices):
            yield Letter("half", other, forward[:, layout.numbers_of(other)].T)


def _symmetrise(
    layout: Layout, pick: Pick, slice_: int,
    own: list[Patch], parts: list[Part], halves: list[Floats], patches: Iterable[Patch],
) -> Iterator[Letter]:  # fmt: skip
    """The halves come in the order of their senders, which is that of the columns."""
    for queries in own:
        backward = np.hstack(halves)
        halves.clear()
        yield from pick(_average(layout, queries, parts, patches)._replace(backward=backward))


def _average(layout: Layout, queries: Patch, parts: list[Part], patches: Iterable[Patch]) -> Tile:
    """Return a slice's tile, without its backward half. The parts are used up."""
    content, forward = np.empty((2, layout.size, len(queries)))  # a neighbour's scores lie together
    eligible = np.empty((len(queries), layout.size), bool)
    while parts:
        first, part = parts.pop()
        content[first : first + part.shape[1]] = part.T
    for patch in patches:
        forward[patch.numbers] = patch.shares @ content[np.concatenate([patch.numbers, patch.halo])]
        eligible[:, patch.numbers] = queries.eligible(patch)
    forward[layout.hubs] = queries.to_hubs.T
    return Tile(queries.numbers, np.arange(layout.size), content.T, forward.T, np.empty(0), eligible)
