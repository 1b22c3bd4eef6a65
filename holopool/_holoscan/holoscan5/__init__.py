"""The adapter for Holoscan 5, which has no GXF and no pluggable allocators."""
