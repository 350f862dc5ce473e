"""The XSpace file format: reading and rewriting it in constant memory, and building new traces."""
