"""Missing links, ranked by a model that learns from edges hidden from the graph."""
