"""Two operators whose libraries are linked to two versions of CUDA. Arguments: those libraries."""

import ctypes
import sys

import simulator
from support.native_calls import NativeCalls
from support.stock import run, stage

from holoscan.conditions import CountCondition

MB = 2**20
other_runtime, *paths = sys.argv[1:]


def compose(app):
    for name, path, size in zip(("ours", "other"), paths, (MB, 2 * MB), strict=True):
        calls = NativeCalls(path)

        def work(calls=calls, size=size):
            calls.end("free_device", calls.make("device", size))

        app.add_operator(stage(app, name, work, CountCondition(app, 10), inputs=(), sends=False))


run(compose)
other = ctypes.CDLL(other_runtime)
calls = simulator.load().take_counts()
print("calls:", calls["cudaMalloc"], calls["cudaFree"], other.mallocs(), other.frees())
