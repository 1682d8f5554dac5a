"""The cleaned graph, with its vertices numbered 0 to n − 1 in the order of their ids."""
