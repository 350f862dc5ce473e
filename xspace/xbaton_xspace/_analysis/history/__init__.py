"""Turning the histories of a diagnosis into findings."""
