"""Importing Chrome's trace JSON."""
