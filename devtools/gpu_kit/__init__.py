"""Proves the CUDA path on a GPU in one command, on a machine that may have no network."""
