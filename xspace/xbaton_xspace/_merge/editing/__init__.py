"""Editing each source's events before a merge, which is much slower than merging alone."""
