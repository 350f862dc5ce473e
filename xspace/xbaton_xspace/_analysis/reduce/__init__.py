"""Reducing one source's trace to a small profile."""
