"""Finding the ranks that slow a job down. docs/verdicts.md explains the method."""
