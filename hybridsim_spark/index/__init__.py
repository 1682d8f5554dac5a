"""The index: a run's stored tables, kept with its result for refreshes and queries."""
