"""A small, real JAX job with its agents, all on this machine."""
