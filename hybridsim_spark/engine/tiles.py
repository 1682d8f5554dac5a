"""The route for costly measures: each content score is computed once, and shuffled to where it is needed."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from hybridsim_spark.arrays import Floats
from hybridsim_spark.engine.blocks import Blocks, Plan
from hybridsim_spark.engine.direct import Pick
from hybridsim_spark.engine.patch import Patch
from hybridsim_spark.engine.selection import Tile
from hybridsim_spark.runtime.post import Letter, Mail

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
    halves = post.deliver(partial(_average, blocks.plan), layout.slices, blocks.slices, tiles, patches)
    return post.deliver(partial(_symmetrise, pick), layout.slices, halves)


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


def _average(
    plan: Plan, slice_: int, own: list[Patch], parts: list[Part], patches: Iterable[Patch]
) -> Iterator[Letter]:
    if not own:
        return
    layout, (queries,) = plan.layout, own
    content, forward = np.empty((2, len(queries), layout.size))
    eligible = np.empty(content.shape, bool)
    while parts:
        first, part = parts.pop()
        content[:, first : first + part.shape[1]] = part
    for patch in patches:
        forward[:, patch.numbers] = (patch.shares @ content.T[np.concatenate([patch.numbers, patch.halo])]).T
        eligible[:, patch.numbers] = queries.eligible(patch)
    forward[:, layout.hubs] = queries.to_hubs
    yield Letter("half", slice_, Tile(queries.numbers, np.arange(layout.size), content, forward, np.empty(0), eligible))
    for other in range(layout.slices):
        yield Letter("half", other, forward[:, layout.numbers_of(other)].T)


def _symmetrise(pick: Pick, slice_: int, halves: Iterable[Tile | Floats]) -> Iterator[Letter]:
    """The other slices' halves come in the order of their senders, which is that of the columns."""
    letters = list(halves)
    backward = np.hstack([letter for letter in letters if not isinstance(letter, Tile)])
    for letter in letters:
        if isinstance(letter, Tile):
            yield from pick(letter._replace(backward=backward))
