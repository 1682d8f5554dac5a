"""Hybrid similarity of content and links, on Spark. Importing this package starts nothing."""

from hybridsim_spark.api import hybrid_similarity
from hybridsim_spark.errors import InputError, RunError
from hybridsim_spark.settings import Settings
from hybridsim_spark.version import __version__

__all__ = ["InputError", "RunError", "Settings", "__version__", "hybrid_similarity"]
