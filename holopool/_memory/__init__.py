"""Allocators with no framework: buffers, copies, failures, and routes for other libraries."""
