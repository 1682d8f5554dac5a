"""Content measures. A new one is a `Measure` class and a line in MEASURES."""

from hybridsim_spark.measures.base import Corpus, Fitted, Form, Measure
from hybridsim_spark.measures.names import MEASURES, build, choose, fit, options_of
from hybridsim_spark.measures.scorer import Scorer

__all__ = [
    "MEASURES",
    "Corpus",
    "Fitted",
    "Form",
    "Measure",
    "Scorer",
    "build",
    "choose",
    "fit",
    "options_of",
]
