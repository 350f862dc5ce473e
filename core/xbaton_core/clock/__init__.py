"""Measuring clock offsets, and the window of time that a capture records."""
