"""What is particular to the Chrome traces that PyTorch's profiler, Kineto, writes."""
