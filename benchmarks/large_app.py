"""Apps that are large in one way each, and know nothing of holopool. Each prints JSON.

Arguments: the name of a case below, and then its numbers.
"""

import json
import re
import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from holoscan import resources
from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator


class Source(Operator):
    def setup(self, spec):
        spec.output("out")
        spec.param("allocator", None)

    def compute(self, op_input, op_output, context):
        op_output.emit(self.make(), "out")


class Sink(Operator):
    def setup(self, spec):
        spec.input("in")

    def compute(self, op_input, op_output, context):
        self.take(op_input)


class Stage(Sink):
    def setup(self, spec):
        spec.input("in")
        spec.output("out")

    def compute(self, op_input, op_output, context):
        op_output.emit({"frame": np.asarray(op_input.receive("in")["frame"]) + 1}, "out")


def packet():
    return {"frame": np.ones(4096, "uint8")}


def receive(op_input):
    op_input.receive("in")


def run(frames, make=packet, take=receive, sources=1, stages=0, has_pools=False):
    """Returns the CPU seconds, the context switches of each frame, and the peak memory."""

    class App(Application):
        def compose(self):
            for number in range(sources):
                pool = (
                    resources.UnboundedAllocator(self, name=f"pool{number}") if has_pools else None
                )
                options = {"allocator": pool} if has_pools else {}
                last = Source(self, CountCondition(self, frames), name=f"source{number}", **options)
                sink = Sink(self, name=f"sink{number}")
                last.make, sink.take = make, take
                for depth in range(stages):
                    self.add_flow(last, last := Stage(self, name=f"stage{number}_{depth}"))
                self.add_flow(last, sink)

    def used():
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return np.array([time.process_time(), usage.ru_nvcsw + usage.ru_nivcsw])

    before = used()
    App(["python", "app"]).run()
    seconds, switches = used() - before
    # The peak that `getrusage` gives would include that of the process that started this one.
    resident = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return {"seconds": seconds, "switches": switches / (frames * sources), "resident": resident}


def sources(count, frames):
    return run(frames, sources=count)


def dicts(count, frames):
    return run(frames, lambda: packet() | {"time": 0.5}, sources=count)


def pools(count, frames):
    return run(frames, sources=count, has_pools=True)


def stages(count, frames):
    return run(frames, stages=count)


def runs(count):
    """The CPU seconds of each, as if the machine had kept its median speed."""

    def seconds_of_a_fixed_task():
        started = time.thread_time()
        sum(range(100_000))
        return time.thread_time() - started

    each = [
        (run(10, sources=3, has_pools=True)["seconds"], seconds_of_a_fixed_task())
        for _ in range(count)
    ]
    seconds, slowness = np.array(each).T
    return list(seconds * np.median(slowness) / slowness)


@dataclass
class Point:
    x: float
    y: float


def receipts():
    """By message, the microseconds of each `receive`."""
    points = [[(0.5 * row, 0.5 * column) for column in range(64)] for row in range(64)]
    objects = [[Point(*point) for point in row] for row in points]
    messages = {
        "64 lists of 64 points": lambda: points,
        "points nested four deep": lambda: [[points] * 64] * 64,
        "64 lists of 64 dataclasses": lambda: objects,
        "a dict with an array and a number": lambda: packet() | {"time": 0.5},
        "a list of 16 arrays": lambda: [np.ones(4096, "uint8") for _ in range(16)],
    }
    times = {name: [] for name in messages}
    for name, make in messages.items():

        def take(op_input, times=times[name]):
            started = time.perf_counter()
            message = op_input.receive("in")
            times.append(1e6 * (time.perf_counter() - started))
            del message

        run(1000, make, take)
    return times


def halvings(megabytes):
    """The milliseconds of each failure, for an operator that keeps a third of that much."""
    times, kept = [], []

    def make():
        kept[:] = kept or [np.ones(megabytes // 3 << 20, "uint8")]
        size = megabytes * 3 // 4 << 20
        while True:
            started = time.perf_counter()
            try:
                return {"frame": np.empty(size, "uint8")}
            except MemoryError:
                times.append(1e3 * (time.perf_counter() - started))
                size //= 2

    run(20, make)
    return times


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(int, sys.argv[2:]))))
