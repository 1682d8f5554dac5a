"""From paths and tables in memory to datasets, and from results to files."""
