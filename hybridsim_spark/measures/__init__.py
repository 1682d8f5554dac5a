"""Content measures. A new one is a `Measure` class and a line in MEASURES."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hybridsim_spark.measures.content import (
        build,
        described,
        edge_length,
        fit_content,
        reads_as_text,
        table_options,
    )
    from hybridsim_spark.measures.names import MEASURES, kind_of, options_of

__all__ = [
    "MEASURES",
    "build",
    "described",
    "edge_length",
    "fit_content",
    "kind_of",
    "options_of",
    "reads_as_text",
    "table_options",
]


def __getattr__(name: str) -> Any:
    """Import on first use: the measures need the engine, which needs `scorer` from this package."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(importlib.import_module("hybridsim_spark.measures.content"), name)
