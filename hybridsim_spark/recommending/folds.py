"""The ten folds of the edges. The first is for the report alone, and is hidden from all training."""

from hybridsim_spark.graph.edges import Edges
from hybridsim_spark.graph.holdout import Fold

FOLDS = 10


def folds_of(seed: int) -> list[Fold]:
    return [Fold(seed, i / FOLDS, (i + 1) / FOLDS) for i in range(FOLDS)]


def most_losing(edges: Edges) -> float:
    """About the most vertices that can lose a neighbour with one fold."""
    return min(len(edges.table), 2 * edges.count / FOLDS)
