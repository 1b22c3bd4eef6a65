"""Sizes, each class's parameters, and reading YAML."""
