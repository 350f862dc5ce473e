"""Handling the Chrome traces of Kineto, PyTorch's profiler."""
