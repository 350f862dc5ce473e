"""The client for the profiler server built into JAX and TensorFlow. It is not public."""

__all__: list[str] = []
