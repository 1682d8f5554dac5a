"""Content measures. A new one is a `Measure` class and a line in MEASURES."""

from hybridsim_spark.measures.content import build, described, edge_length, fit_content, reads_as_text, table_options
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
