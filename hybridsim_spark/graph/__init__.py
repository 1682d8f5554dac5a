"""The cleaned graph, with its vertices numbered 0 to n − 1 in the order of their ids."""

from hybridsim_spark.graph.edges import Edges, clean_edges
from hybridsim_spark.graph.vertices import Vertices, number_vertices

__all__ = ["Edges", "Vertices", "clean_edges", "number_vertices"]
