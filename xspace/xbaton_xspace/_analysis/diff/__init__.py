"""Comparing two reports, to find what became slower."""
