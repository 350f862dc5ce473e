"""The counters of the host, its GPUs and its links, for captures and for the history."""
