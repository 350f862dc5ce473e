"""Sharing the work among the daemons that use one PostgreSQL database."""
