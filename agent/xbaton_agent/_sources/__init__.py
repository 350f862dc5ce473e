"""The kinds of source that an agent can record."""
