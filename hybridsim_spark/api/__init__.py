"""The Python call."""
