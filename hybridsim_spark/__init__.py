"""Hybrid similarity of content and links, on Spark. Importing this package starts nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hybridsim_spark.errors import InputError, RunError
from hybridsim_spark.version import __version__

if TYPE_CHECKING:
    from hybridsim_spark.api import estimate, hybrid_similarity
    from hybridsim_spark.mining.classification import classify
    from hybridsim_spark.mining.clustering import cluster, cluster_table
    from hybridsim_spark.mining.evaluation import evaluate
    from hybridsim_spark.mining.explanation import explain
    from hybridsim_spark.mining.frames import graphframes_package, to_graphframe
    from hybridsim_spark.mining.matrices import to_matrix
    from hybridsim_spark.recommending.recommendation import recommend

__all__ = [
    "InputError",
    "RunError",
    "__version__",
    "classify",
    "cluster",
    "cluster_table",
    "estimate",
    "evaluate",
    "explain",
    "graphframes_package",
    "hybrid_similarity",
    "recommend",
    "to_graphframe",
    "to_matrix",
]

_HOMES = {
    "classify": "mining.classification",
    "cluster": "mining.clustering",
    "cluster_table": "mining.clustering",
    "estimate": "api",
    "evaluate": "mining.evaluation",
    "explain": "mining.explanation",
    "graphframes_package": "mining.frames",
    "hybrid_similarity": "api",
    "recommend": "recommending.recommendation",
    "to_graphframe": "mining.frames",
    "to_matrix": "mining.matrices",
}


def __getattr__(name: str) -> Any:
    """Import a function when it is first used. Every Python worker imports this file, and needs none of them."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
