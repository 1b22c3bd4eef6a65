"""Branches that each capture in every tick, as InferenceOp does, with a pool of two blocks each.

Argument: the number of branches. Prints the frames that arrived.
"""

import sys
import time

import cupy

from holopool.resources import BlockMemoryPool
from support.apps import chain, plain, run, sink

from holoscan.conditions import CountCondition

FRAMES, arrived = 30, []


def branch(app, number):
    pool, inner = BlockMemoryPool(app, 1, 4096, 2, name=f"pool_{number}"), cupy.cuda.Stream()

    def infer(op_input, op_output, context):
        output = pool.empty(4096)
        inner.begin_capture(cupy.cuda.runtime.streamCaptureModeThreadLocal)
        cupy.cuda.runtime.memsetAsync(output.ptr, 1, 4096, inner.ptr)
        time.sleep(0.002)
        inner.end_capture().launch(inner)
        op_output.emit([output], "out")

    source = plain(app, f"model_{number}", "out", infer, CountCondition(app, FRAMES))
    chain(app, source, sink(app, lambda _: arrived.append(number), name=f"sink_{number}"))


run(lambda app: [branch(app, each) for each in range(int(sys.argv[1]))], "event_based")
print(len(arrived))
