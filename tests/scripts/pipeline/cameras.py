"""Cameras with conditions, a join if there are several, and stages that each make a frame.

Arguments: the scheduler, and the numbers of cameras, of stages and of frames that there is room
for. Prints how many frames arrived.
"""

import sys

import numpy as np

from holopool.resources import BufferAvailableCondition, StreamOrderedAllocator
from support.allocators import MB
from support.apps import chain, plain, run

from holoscan.conditions import CountCondition

FRAMES = 100
scheduler, (cameras, stages, room) = sys.argv[1], map(int, sys.argv[2:])


def compose(app):
    pool = StreamOrderedAllocator(app, "0B", f"{room}MB")

    def stage(name, inputs, *conditions, sends=True):
        def compute(op_input, op_output, context):
            frames = [op_input.receive(port) for port in inputs]
            if sends:
                op_output.emit({"": np.asarray(pool.empty(MB))}, "out")
            else:
                arrived.append(len(frames))

        return plain(
            app, name, " ".join(inputs + ["out"] * sends), compute, *conditions, capacity=20
        )

    ports = [f"in{number}" for number in range(cameras)]
    rest = [stage(f"stage{number}", ["in"]) for number in range(1, stages)]
    rest += [stage("sink", ["in"], sends=False)] * bool(stages)
    first = stage("first", ports, sends=bool(stages))
    chain(app, first, *rest)
    for port in ports:
        conditions = CountCondition(app, FRAMES), BufferAvailableCondition(app, pool, MB, 1)
        app.add_flow(stage(f"camera {port}", [], *conditions), first, {("out", port)})


arrived = []
run(compose, scheduler)
print(len(arrived))
