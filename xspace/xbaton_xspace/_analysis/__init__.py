"""Finding the ranks that slow a job down. docs/analysis.md explains the method."""
