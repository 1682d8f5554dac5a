"""The order in which all pairs of two blocks are scored."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridsim_spark.core.arrays import Floats
from hybridsim_spark.kernels.lanes import WIDTH

STRIP_ROWS = 1024  # a strip this high is still in the cache when it is read


class Strip(NamedTuple):
    queries: slice
    targets: slice
    values: Floats  # (targets, queries), padded to a multiple of WIDTH columns


class Tiling(NamedTuple):
    """A *strip* is a (targets, width) array with the scores of a few queries. Spare columns hold anything."""

    queries: int
    targets: int
    width: int = WIDTH  # a multiple of WIDTH
    triangle: bool = False  # the two blocks are one, and targets before a strip's first query are skipped

    def chunks(self) -> Iterator[tuple[slice, list[slice]]]:
        """Yield each chunk of queries, with the targets of each of its strips."""
        for start in range(0, self.queries, self.width):
            firsts = range(start * self.triangle, self.targets, STRIP_ROWS)
            strips = [slice(first, min(first + STRIP_ROWS, self.targets)) for first in firsts]
            yield slice(start, min(start + self.width, self.queries)), strips

    def strips(self) -> Iterator[tuple[slice, slice]]:
        return ((queries, targets) for queries, strips in self.chunks() for targets in strips)
