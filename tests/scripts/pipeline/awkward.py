"""Graphs that make back-pressure's forecast wrong. Arguments: the case, and the scheduler.

Prints each operator's ticks. The conditions never run out of patience, so a misjudged case hangs.
"""

import sys
import threading
import time
from collections import Counter

import numpy as np

from holopool import OutOfMemoryError
from holopool.resources import BlockMemoryPool, BufferAvailableCondition, StreamOrderedAllocator
from support.allocators import KB
from support.apps import chain, plain, run, sink

from holoscan.conditions import CountCondition, PeriodicCondition
from holoscan.core import ConditionType, IOSpec, Operator

FOREVER, SECOND = 10_000, 10**9
ticks, kept = Counter(), []


def camera(app, pool, *conditions, name="camera", size=KB, timeout=FOREVER):
    def send(op_input, op_output, context):
        ticks[name] += 1
        op_output.emit({"": np.asarray(pool.empty(size))}, "out")

    room = BufferAvailableCondition(app, pool, size, timeout, f"room for {name}")
    return plain(app, name, "out", send, room, *conditions)


def decimated_join(app):
    def every_fourth(op_input, op_output, context):
        op_input.receive("in")
        ticks["decimator"] += 1
        if ticks["decimator"] % 4 == 0:
            op_output.emit(1, "out")

    def join(op_input, op_output, context):
        op_input.receive("in_results")
        while op_input.receive("in_frames") is not None:
            ticks["joined"] += 1

    source = camera(app, BlockMemoryPool(app, "system", KB, 12), CountCondition(app, 8))
    last = plain(app, "join", "in_frames in_results", join, capacity=8)
    app.add_flow(source, decimator := plain(app, "decimator", "in out", every_fourth))
    app.add_flow(source, last, {("out", "in_frames")})
    app.add_flow(decimator, last, {("out", "in_results")})


def dynamic_flows(app):
    def work(op_input, op_output, context):
        frame = op_input.receive("in")
        time.sleep(0.005)
        ticks["stage"] += bool(frame and pool.empty(KB).nbytes)

    pool = BlockMemoryPool(app, "system", KB, 3)
    source = camera(app, pool, CountCondition(app, 20))
    app.add_flow(source, stage := plain(app, "stage", "in", work, capacity=8))
    app.set_dynamic_flows(source, lambda operator: operator.add_dynamic_flow("out", stage))


def dropping_queue(app):
    """The viewer runs once, and the camera must not wait for it."""

    class Viewer(Operator):
        def setup(self, spec):
            spec.input("in").connector(IOSpec.ConnectorType.DOUBLE_BUFFER, capacity=1, policy=0)

        def compute(self, op_input, op_output, context):
            op_input.receive("in"), pool.empty(KB)

    pool = BlockMemoryPool(app, "system", KB, 3)
    source = camera(app, pool, CountCondition(app, 20))
    source.spec.outputs["out"].condition(ConditionType.NONE)
    app.add_flow(source, Viewer(app, CountCondition(app, 1), name="viewer"))


def starved_beside_a_live_source(app):
    pool = StreamOrderedAllocator(app, "0B", "1MB")
    large = camera(app, pool, name="large", size=300 * KB, timeout=0.3)
    chain(app, large, sink(app, kept.append, "hoarder"))
    chain(app, camera(app, pool, PeriodicCondition(app, SECOND // 100)), sink(app))


def writer_thread(app):
    def copy(op_input, op_output, context):
        frame = op_input.receive("in")
        op_output.emit(frame and {"": np.asarray(pool.empty(KB))}, "out")

    pool = BlockMemoryPool(app, "system", KB, 6)
    writer = sink(app, lambda message: threading.Timer(0.03, message.clear).start())
    source = camera(app, pool, CountCondition(app, 30))
    chain(app, source, plain(app, "copy", "in out", copy), writer)


def two_ports(app, **condition):
    class Join(Operator):
        def setup(self, spec):
            for port in "ab":
                spec.input(port).connector(IOSpec.ConnectorType.DOUBLE_BUFFER, capacity=2)
            kind = ConditionType.MULTI_MESSAGE_AVAILABLE
            spec.multi_port_condition(kind=kind, port_names=["a", "b"], **condition)

        def compute(self, op_input, op_output, context):
            ticks["joined"] += sum(op_input.receive(port) is not None for port in "aabb")

    pool, join = BlockMemoryPool(app, "system", KB, 6), Join(app)
    for port in "ab":
        app.add_flow(camera(app, pool, CountCondition(app, 8), name=port), join, {("out", port)})


def batches_on_two_ports(app):
    two_ports(app, sampling_mode="PerReceiver", min_sizes=[2, 2])


def sum_of_two_ports(app):
    two_ports(app, sampling_mode="SumOfAll", min_sum=4)


def made_once(app):
    """What a stage makes as it starts, or keeps from its first tick, is no need of later ticks."""

    def work(op_input, op_output, context):
        op_input.receive("in")
        kept.append(app.pool.empty(2 * KB) if len(kept) == 1 else None)
        app.pool.empty(3 * KB)
        needs = app.pool._heap.tick_needs(app.pool._kind(None))
        ticks["needs"] = sorted(size for sizes in needs.values() for size in sizes)

    app.pool = StreamOrderedAllocator(app, "0B", "1MB")
    members = {"start": lambda self: kept.append(app.pool.empty(4 * KB))}
    members["compute"] = lambda self, *arguments: work(*arguments)
    members["setup"] = lambda self, spec: spec.input("in")
    stage = type("Stage", (Operator,), members)(app)
    chain(app, camera(app, app.pool, CountCondition(app, 20)), stage)


try:
    run(globals()[sys.argv[1]], sys.argv[2])
    print(dict(sorted(ticks.items())))
except OutOfMemoryError as error:
    print(next(iter(error.holders)))
