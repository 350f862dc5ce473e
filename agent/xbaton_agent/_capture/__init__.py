"""Recording one window from all of a host's sources, and keeping the traces on disk."""
