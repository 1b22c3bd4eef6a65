"""CuPy: its allocator, and its streams."""
