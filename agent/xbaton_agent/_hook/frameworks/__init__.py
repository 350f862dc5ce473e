"""Driving the profilers of PyTorch, JAX and TensorFlow, and finding their steps."""
