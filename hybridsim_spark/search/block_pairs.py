"""The buckets of the exact method: each group of vertices, cut into pairs of blocks."""

import math
from typing import NamedTuple

from hybridsim_spark.runtime.blocks import task_count, triangle_side
from hybridsim_spark.scoring.routes import Route
from hybridsim_spark.scoring.rules import Group, Rules, Test
from hybridsim_spark.search import planner


class BlockPair(NamedTuple):
    """A bucket of the exact method: one piece, of so many, of a group's queries, and one of its targets."""

    group: Group
    queries: tuple[int, int]
    targets: tuple[int, int]
    triangle: bool
    tests: tuple[Test | None, Test | None] = (None, None)  # that the queries and the targets pass, before the cut


def block_pairs(route: Route, rules: Rules, depth: int, cores: int) -> list[BlockPair]:
    """Cut each group for memory, and for its share of the tasks. The costliest come first."""
    costs = [planner.group_seconds(route, group, depth) for group in rules.groups]
    tasks, found = task_count(sum(costs), cores), []
    for group, cost in zip(rules.groups, costs, strict=True):
        rows, columns = _grid(route, group, depth, math.ceil(tasks * cost / sum(costs) - 1e-9), cores)
        for i in range(rows):
            for j in range(i if route.mirrored else 0, columns):
                bucket = BlockPair(group, (i, rows), (j, columns), triangle=route.mirrored and i == j)
                found.append((cost / (rows * columns) * (1 if bucket.triangle else 2), bucket))
    return [bucket for _, bucket in sorted(found, key=lambda item: -item[0])]


def _grid(route: Route, group: Group, depth: int, tasks: int, cores: int) -> tuple[int, int]:
    """Into how many pieces to cut a group's queries and its targets, for at least so many tasks."""
    rows, columns = planner.pieces_in_memory(route, group, depth)
    queries, targets = planner.side_sizes(route, group)
    if route.mirrored:
        side = max(rows, triangle_side(tasks))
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
