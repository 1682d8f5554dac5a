"""Matching the records of two catalogues one to one, by their content and their links."""
