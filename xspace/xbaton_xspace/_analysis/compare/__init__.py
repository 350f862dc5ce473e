"""Comparing the profiles of many sources, to reach a verdict."""
