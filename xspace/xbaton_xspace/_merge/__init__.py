"""Merging the traces of many sources into one timeline."""
