"""Small apps for caps and idle memory, which know nothing of holopool.

The first argument names one of the functions below, which composes the app. The rest go to it.
It prints what it saw as JSON.
"""

import json
import random
import re
import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np

from support.children import cuda_runtime
from support.patterns import KB, MB
from support.stock import SIMULATED, run, stage

from holoscan import resources
from holoscan.conditions import CountCondition, PeriodicCondition
from holoscan.core import ConditionType, IOSpec, Operator
from holoscan.operators import PingTensorTxOp

seen, kept = {}, []
cuda = cuda_runtime() if SIMULATED else None


class Worker(Operator):
    def compute(self, *_):
        self.number += 1
        self.work(self.number)


def add_worker(app, ticks, work, *arguments):
    worker = Worker(app, CountCondition(app, ticks), *arguments, name="op")
    worker.work, worker.number = work, 0
    app.add_operator(worker)


def resident():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * KB


def any_sizes(app, class_name):
    """From 4 KB to 24 MB, with at most 44 MB live. Only our classes take these calls in Python."""
    sizes = {"device_memory_initial_size": "8MB", "device_memory_max_size": "64MB"}
    pool, dice = getattr(resources, class_name)(app, name="pool", **sizes), random.Random(0)

    def work(_):
        size = dice.randint(4 * KB, 24 * MB)
        while sum(each.nbytes for each in kept) + size > 44 * MB:
            kept.pop(dice.randrange(len(kept)))
        kept.append(pool.empty(size))

    add_worker(app, 300, work, pool)


def many_streams(app):
    import cupy

    def work(_):
        for _ in range(200):
            with cupy.cuda.Stream() as stream:
                kept.append((stream, cupy.zeros(KB, "uint8")))

    add_worker(app, 1, work)


def two_sizes(app):
    import cupy

    def work(number):
        size = 10 * MB if number % 2 else 50 * KB
        [cupy.empty(size, "uint8") for _ in range(200 * MB // size)]

    add_worker(app, 6, work)


def a_burst_and_then_polls(app):
    def work(number):
        if number == 1:
            seen["before"] = resident()
            [np.ones(20 * MB, "uint8") for _ in range(20)]
            seen["after the burst"] = resident()
        elif resident() > seen["before"] + 16 * MB:
            time.sleep(0.05)
        seen["at the end"] = resident()

    add_worker(app, 160, work)  # which ends before a pool's usual delay of 10 s


def ticks_rarely(app):
    def work(_):
        seen.setdefault("resident", []).append(resident())
        [np.ones(20 * MB, "uint8") for _ in range(5)]

    add_worker(app, 2, work, PeriodicCondition(app, timedelta(seconds=1.6)))


def keeps_two_lists(app, library, frames):
    xp, lists = __import__(library), ([], [])
    kept.append(lists)
    add_worker(app, int(frames), lambda _: [it.append(xp.empty(2 * KB, "uint8")) for it in lists])


def shrinks_arrays(app):
    def work(_):
        seen.setdefault("before", resident())
        array = np.ones(4 * MB, "uint8")
        array.resize(2 * MB + 1, refcheck=False)
        kept.append(array)
        seen["at the end"] = resident()

    add_worker(app, 50, work)


class Camera(Operator):
    reads_settings = True

    def setup(self, spec):
        settings = spec.input("settings").condition(ConditionType.NONE)
        settings.connector(IOSpec.ConnectorType.DOUBLE_BUFFER, capacity=64)
        spec.output("out")

    def compute(self, op_input, op_output, _):
        if self.reads_settings:
            op_input.receive("settings")
        op_output.emit({"": np.ones(MB, "uint8")}, "out")


class SlowSink(Operator):
    def setup(self, spec):
        spec.input("in").connector(IOSpec.ConnectorType.DOUBLE_BUFFER, capacity=16)
        spec.output("feedback").condition(ConditionType.NONE)

    def compute(self, op_input, op_output, _):
        op_input.receive("in")
        time.sleep(0.005)
        seen["frames"] = seen.get("frames", 0) + 1
        if self.gives_feedback:
            op_output.emit({"": np.ones(8)}, "feedback")


def camera_with_settings(app, sender):
    camera, sink = Camera(app, CountCondition(app, 40), name="camera"), SlowSink(app, name="sink")
    camera.reads_settings, sink.gives_feedback = sender != "unread", "the sink" in sender
    app.add_flow(camera, sink, {("out", "in")})
    if sink.gives_feedback:
        app.add_flow(sink, camera, {("feedback", "settings")})
    if sender != "the sink":
        count = CountCondition(app, 40 if sender == "in each frame" else 1)
        panel = stage(app, "panel", lambda: np.ones(8), count, inputs=())
        app.add_flow(panel, camera, {("out", "settings")})


class Poller(Operator):
    """Passes each frame on once `delay` seconds have gone by."""

    def setup(self, spec):
        spec.input("in").condition(ConditionType.NONE)
        spec.output("out")

    def compute(self, op_input, op_output, _):
        if message := op_input.receive("in"):
            kept.append((time.monotonic() + self.delay, message))
        if kept and kept[0][0] <= time.monotonic():
            op_output.emit(kept.pop(0)[1], "out")
            self.passed += 1
        if self.passed == 40:
            self.stop_execution()


def a_stage_that_polls(app, how):
    camera = stage(app, "camera", lambda: np.ones(MB, "uint8"), CountCondition(app, 40), inputs=())
    conditions = [CountCondition(app, 60)] * (how == "a set number of times")
    poller, sink = Poller(app, *conditions, name="poller"), SlowSink(app, name="sink")
    poller.passed, poller.delay, sink.gives_feedback = 0, 0 if conditions else 0.03, False
    app.add_flow(camera, poller)
    app.add_flow(poller, sink, {("out", "in")})


def frames_of_many_sizes(app):
    """Twelve C++ sources share one RMMAllocator, and the sinks keep a changing few frames."""
    sizes = {"device_memory_initial_size": "8MB", "device_memory_max_size": "512MB"}
    pool, dice = resources.RMMAllocator(app, name="pool", **sizes), random.Random(1)

    def keep(tensor):
        seen["frames"] = seen.get("frames", 0) + 1
        kept.append(tensor)
        if len(kept) > 6:
            kept.pop(dice.randrange(len(kept)))

    for number in range(12):
        shape = {"rows": dice.randint(4, 8 * KB), "columns": KB, "storage_type": "device"}
        count, name = CountCondition(app, 40), f"ping{number}"
        ping = PingTensorTxOp(app, count, allocator=pool, name=name, **shape)
        app.add_flow(ping, stage(app, f"{name}_sink", keep, sends=False))


case = globals()[sys.argv[1]]
app = run(lambda app: case(app, *sys.argv[2:]), threaded=case is camera_with_settings)
if case in (any_sizes, frames_of_many_sizes):
    kept.clear()  # a pool's tensors must not outlive its app
print(f"figures: {json.dumps(seen | {'device': cuda and cuda.device_peak()})}", file=sys.stderr)
