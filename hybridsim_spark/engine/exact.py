"""Choosing the cheapest exact route."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from hybridsim_spark.engine.blocks import Blocks
from hybridsim_spark.engine.census import Sample
from hybridsim_spark.engine.direct import Pick, direct, direct_seconds, rows_per_source, selected
from hybridsim_spark.engine.layout import TASK_SECONDS, TILE_NANOSECONDS, keeps_tiles, shortlist_depth
from hybridsim_spark.engine.selection import Selection, Tile
from hybridsim_spark.engine.sweep import sweep
from hybridsim_spark.engine.tiles import content_tiles, from_tiles
from hybridsim_spark.spark.post import Letter, Mail

Route = Literal["direct", "sweep", "tiles"]

PAIR_FACTOR = 8  # a content score of a listed pair costs about this many in a sweep


@dataclass
class Exact:
    blocks: Blocks
    sources: int
    targets: int

    def seconds(self, selection: Selection) -> dict[Route, float]:
        """Roughly, the core-seconds of each route that can make the selection."""
        blocks, scorer, size = self.blocks, self.blocks.plan.scorer, self.blocks.layout.size
        rows = rows_per_source(blocks)
        costs: dict[Route, float] = {
            "direct": direct_seconds(blocks, self.sources * rows, size if scorer.by_rows else self.targets)
        }
        depth = shortlist_depth(selection.k, size)
        if keeps_tiles(scorer, size):
            costs["tiles"] = size**2 * (scorer.nanoseconds / 2 + TILE_NANOSECONDS) * 1e-9
        elif (selection.k or selection.threshold is not None) and 8 * depth <= size:
            # Of a vertex's neighbours, this many are not in its block, and so are scored again in a halo.
            repeats = 1 if scorer.linear else min(blocks.layout.blocks, 1 + blocks.mean_degree)
            scores = size**2 * repeats + self.sources * 4 * depth * rows * PAIR_FACTOR
            costs["sweep"] = scores * scorer.nanoseconds * 1e-9 + TASK_SECONDS
        return costs

    def route(self, selection: Selection) -> Route:
        costs = self.seconds(selection)
        return min(costs, key=costs.__getitem__)

    def pairs(self, selection: Selection) -> Mail:
        """Return scored pairs, to the slices of their `src`, among which are all the selected ones."""
        route = self.route(selection)
        if route == "sweep":
            return sweep(self.blocks, selection)
        pick = partial(selected, self.blocks.plan, selection)
        if route == "tiles":
            return from_tiles(self.blocks, self._tiles, pick)
        return direct(self.blocks, pick, self.sources * rows_per_source(self.blocks))

    def sampled(self, pick: Pick, sample: Sample) -> Mail:
        """Call `pick` on tiles that pair a sample of the sources with all targets."""
        rows = sample.high * self.sources * rows_per_source(self.blocks)
        if keeps_tiles(self.blocks.plan.scorer, self.blocks.layout.size) and rows > self.blocks.layout.size / 2:
            return from_tiles(self.blocks, self._tiles, partial(_within, sample, pick))
        return direct(self.blocks, pick, rows, sample)

    @cached_property
    def _tiles(self) -> Mail:
        """Shared by all the tables of a job."""
        return content_tiles(self.blocks)


def _within(sample: Sample, pick: Pick, tile: Tile) -> Iterable[Letter]:
    return pick(tile._replace(eligible=tile.eligible & sample(tile.src)[:, None]))
