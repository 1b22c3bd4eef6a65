"""The Python side of the sanitizer: it words the engine's findings, and looks for leaks."""
