"""What scoring listed pairs costs, in core time and in memory."""

import math

from hybridsim_spark.runtime.blocks import task_count, whole_waves
from hybridsim_spark.scoring.neighborhoods import Graph

PAIR_FACTOR = 10  # a content score of a listed pair costs about this many in a strip
ROW_NANOSECONDS = 1500.0  # to select and write a row
CANDIDATE_BYTES = 160  # for a pair, from its merge to its selection
SKEW = 4  # the most that a block's rows under a threshold are taken to pass the mean by


def pair_seconds(graph: Graph) -> float:
    """To score one listed pair exactly."""
    scores = 4 if graph.scorer.linear else 2 * (1 + max(1, graph.edges.mean_degree))
    cost = graph.scorer.nanoseconds
    return (
        200 + scores * (cost * graph.size / 10 if graph.scorer.by_rows else min(PAIR_FACTOR * cost, cost + 100))
    ) * 1e-9


def scoring_tasks(graph: Graph, sources: float, candidates_each: float, cores: int) -> int:
    pairs = sources * candidates_each
    by_memory = math.ceil(pairs * CANDIDATE_BYTES / max(graph.task_bytes, 2**17))
    count = max(by_memory, task_count(pairs * (pair_seconds(graph) + ROW_NANOSECONDS * 1e-9), cores))
    return whole_waves(count, cores)
