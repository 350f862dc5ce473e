"""Working out which sources, steps and calls belong together."""
