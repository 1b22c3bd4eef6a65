"""PyTorch: its allocator, its statistics, and its streams."""
