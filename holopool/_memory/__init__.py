"""Allocators with no framework: buffers, copies, failures, and the pools for other libraries."""
