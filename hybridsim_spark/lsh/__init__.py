"""The near-linear method. It may miss pairs, and measures how many, but every score is exact."""

from hybridsim_spark.lsh.audit import Recall
from hybridsim_spark.lsh.search import Search

__all__ = ["Recall", "Search"]
