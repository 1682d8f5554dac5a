"""From paths to DataFrames, and from results to files."""
