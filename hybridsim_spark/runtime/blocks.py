"""Cutting rows into blocks, and work into tasks."""

import math
from collections.abc import Iterable
from itertools import pairwise

LEAST_TASK_SECONDS, MOST_TASK_SECONDS = 0.05, 60.0  # a shorter task is mostly its start; a longer one is dear to lose
RESUMED_WAVES, WAVE_SECONDS = 6, 5.0
MOST_BLOCK_ROWS = 65_536
SORTED_BYTES = 256 * 2**20  # that one task sorts


def ranges(size: int, rows: int) -> list[range]:
    return [range(start, min(start + rows, size)) for start in range(0, size, rows)]


def even_blocks(size: int, count: int) -> list[range]:
    """About `count` equal blocks, and more where a block's mere vertices would be too many."""
    return ranges(size, min(math.ceil(size / max(1, count)), 16 * MOST_BLOCK_ROWS))


def blocks_between(cuts: Iterable[int], size: int) -> list[range]:
    bounds = sorted({0, size, *map(int, cuts), *range(0, size, 16 * MOST_BLOCK_ROWS)})
    return [range(start, stop) for start, stop in pairwise(bounds)]


def sort_tasks(rows: int, size_bytes: int) -> int:
    return math.ceil((32 * rows + 2 * size_bytes + 1) / SORTED_BYTES)


def task_count(seconds: float, cores: int) -> int:
    """Whole waves of tasks, unless the work is too little for one."""
    if seconds < cores * LEAST_TASK_SECONDS:
        return max(1, int(seconds / LEAST_TASK_SECONDS))
    return cores * math.ceil(seconds / cores / MOST_TASK_SECONDS)


def triangle_side(tasks: int) -> int:
    """So many blocks that the largest of their pairs is one task's share."""
    return 1 if tasks <= 1 else math.ceil(math.sqrt(2 * tasks))


def whole_waves(tasks: int, cores: int) -> int:
    """Round up, so that the last wave of tasks leaves no core idle."""
    return tasks if tasks <= cores else cores * math.ceil(tasks / cores)


def resumable_task_count(seconds: float, cores: int) -> int:
    """For a stage that is most of its job. A job that dies loses its running wave, so a long one has several."""
    return max(task_count(seconds, cores), cores * min(RESUMED_WAVES, int(seconds / cores / WAVE_SECONDS)))
