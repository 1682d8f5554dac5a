"""The buckets of the exact method: each group of vertices, cut into pairs of blocks."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybridsim_spark.core.arrays import Ints, groups, spans
from hybridsim_spark.runtime.blocks import resumable_task_count, triangle_side, whole_waves
from hybridsim_spark.scoring.routes import Route
from hybridsim_spark.scoring.rules import RUN, Group, Rules, Side
from hybridsim_spark.search import planner
from hybridsim_spark.search.rosters import Piece, Roster

LEAST_PIECE = 12_000  # vertices; gathering a smaller piece for each of its buckets would cost more than floors save


class BlockPair(NamedTuple):
    """A bucket of the exact method."""

    queries: Piece
    targets: Piece
    triangle: bool

    def runs(self, rules: Rules) -> Iterator[tuple[Ints, Ints]]:
        """Yield the queries and the targets, ascending. Rare values of `same` come a few at a time."""
        ends = self.queries.numbers(), self.targets.numbers()
        if self.queries.group.share == 1:
            yield ends
            return
        labels = [rules.roles(numbers, with_links=False).group for numbers in ends]
        codes, sizes = np.unique(np.concatenate(labels), return_counts=True)
        firsts = codes[[run.start for run in spans(sizes, 2 * RUN)]]
        near, far = (dict(groups(np.searchsorted(firsts, group, "right"))) for group in labels)
        for run in near.keys() & far.keys():
            yield ends[0][near[run]], ends[1][far[run]]


def sides_of(route: Route) -> tuple[Side, Side]:
    return ("either", "either") if route.square else ("sources", "targets")


def block_pairs(route: Route, rules: Rules, depth: int, cores: int, rosters: list[Roster]) -> list[BlockPair]:
    """Cut each group for memory, and for its share of the tasks. The costliest come first."""
    costs = [planner.group_seconds(route, group, depth) for group in rules.groups]
    tasks, found = resumable_task_count(sum(costs), cores), []
    for group, cost in zip(rules.groups, costs, strict=True):
        rows, columns = _grid(route, group, depth, math.ceil(tasks * cost / sum(costs) - 1e-9), cores)
        for i in range(rows):
            for j in range(i if route.mirrored else 0, columns):
                pieces = Piece(rosters[0], group, i, rows), Piece(rosters[1], group, j, columns)
                bucket = BlockPair(*pieces, triangle=route.mirrored and i == j)
                found.append((cost / (rows * columns) * (1 if bucket.triangle else 2), bucket))
    return [bucket for _, bucket in sorted(found, key=lambda item: -item[0])]


def _grid(route: Route, group: Group, depth: int, tasks: int, cores: int) -> tuple[int, int]:
    """Into how many pieces to cut a group's queries and its targets, for at least so many tasks."""
    rows, columns = planner.pieces_in_memory(route, group, depth)
    queries, targets = planner.side_sizes(route, group)
    if route.mirrored:
        side = max(rows, triangle_side(tasks))
        if depth and queries * group.share >= 2 * cores * LEAST_PIECE:
            side = whole_waves(max(side, 2 * cores), cores)  # so that the triangles can go first
        return side, side

    def leaves_cores_idle(count: int) -> bool:
        return tasks >= cores and count < 4 * cores and count % cores > 0

    while rows * columns < tasks or leaves_cores_idle(rows * columns):
        # A sweep would repeat the halos of targets that it cuts.
        if route.name == "sweep" or queries / rows > targets / columns:
            rows += 1
        else:
            columns += 1
    return rows, columns
