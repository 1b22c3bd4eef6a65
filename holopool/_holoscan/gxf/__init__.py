"""The adapter for Holoscan 3 and 4. Start at runs.py. Its C++ half is in native/holoscan/."""
