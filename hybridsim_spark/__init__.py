"""Hybrid similarity of content and links. Importing this package starts nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hybridsim_spark.core.errors import InputError, RunError
from hybridsim_spark.core.version import __version__

if TYPE_CHECKING:
    from hybridsim_spark.api.functions import (
        classify,
        cluster,
        cluster_table,
        estimate,
        evaluate,
        explain,
        hybrid_similarity,
        match,
        recommend,
    )
    from hybridsim_spark.index.query import Index
    from hybridsim_spark.mining.matrices import to_matrix
    from hybridsim_spark.runtime.spark.graphframes import graphframes_package, to_graphframe

__all__ = [
    "Index",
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
    "match",
    "recommend",
    "to_graphframe",
    "to_matrix",
]

# Of the names that are not in api.functions.
_HOMES = {
    "Index": "index.query",
    "graphframes_package": "runtime.spark.graphframes",
    "to_graphframe": "runtime.spark.graphframes",
    "to_matrix": "mining.matrices",
}


def __getattr__(name: str) -> Any:
    """Import a function when it is first used. Every Python worker imports this file, and needs none of them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api.functions')}"), name)
