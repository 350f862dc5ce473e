"""Showing any stretch of a trace at any zoom: an index of its events, and windows cut from it."""
