"""C++ Holoscan apps of our own, for tests and benchmarks. `make cpp-apps` builds them.

Holoscan's wheels have no headers. conda-forge has those of 3.8, under NVIDIA's licence, so the apps
are built against them, and linked to the libraries of that version's wheel.
"""

from pathlib import Path

from simulator import build

SOURCES = Path(__file__).parent
BUILT = build.BUILD / "cpp-apps"
NAMES = ("chain", "fan_out", "device")
