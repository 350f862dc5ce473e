"""Sessions without a daemon: the Python API, and what the commands share with it."""
