"""A C++ app under `holopool run`, against the app alone. `make cpp-apps` builds it."""

import subprocess
import sys
import time
from collections import defaultdict

import numpy as np

from benchmarks.measuring import FRAME_BYTES, row
from cpp_apps import BUILT
from support.processes import environment

ROUNDS = 15
FRAMES = {"1080p": (FRAME_BYTES, 300), "4 KB": (4096, 20_000)}  # the bytes of one, and how many
LAUNCHERS = {"run": [sys.executable, "-m", "holopool", "run"], "alone": []}


def _run(launcher, size, frames):
    """The median time between its frames, its peak resident memory, and the time that it took."""
    settings = ["timed=1", f"frame_size={size}", f"frames={frames}", f"block_size={size}"]
    command, started = [*launcher, BUILT / "chain", *settings], time.perf_counter()
    output = subprocess.run(command, env=environment(), capture_output=True, check=True).stdout
    return *map(float, output.split()), time.perf_counter() - started


def _interleaved(size, frames):
    """For each figure of `_run`: its median under `run`, and alone."""
    samples = defaultdict(list)
    for _ in range(ROUNDS):
        for name, launcher in LAUNCHERS.items():
            samples[name].append(_run(launcher, size, frames))
    return np.median(list(samples.values()), axis=1).T


def measure(_):
    if not (BUILT / "chain").exists():
        return print("Leaving out the C++ app; build it with `make cpp-apps`", file=sys.stderr)
    for name, (size, frames) in FRAMES.items():
        seconds = _interleaved(size, frames)[0]
        yield row(f"A C++ app's frame under run, {name}", "Alone", "µs", *seconds * 1e6, 1.05)
    _, kilobytes, seconds = _interleaved(4096, 1)
    yield row("Its resident memory", "Alone", "MB", *kilobytes / 1024)
    yield row("Its start and exit", "Alone", "ms", *seconds * 1e3)
