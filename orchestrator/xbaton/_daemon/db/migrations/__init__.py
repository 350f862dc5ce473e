"""Alembic's scripts. A released script is never edited."""
