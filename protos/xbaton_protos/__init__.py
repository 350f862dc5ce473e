"""Wire messages: TensorFlow's profiler formats under our own package, and the agent's protocol."""

__all__: list[str] = []
