"""Clients of the daemon. They import only the standard library, so that a job can use them."""
