"""Boiling one history down to its digest, which is all that a diagnosis needs of it."""
