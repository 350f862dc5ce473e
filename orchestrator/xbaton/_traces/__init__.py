"""Merging and analysing the traces that a session stored, or that a user names."""
