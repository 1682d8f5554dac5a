"""Putting the tables to use."""
