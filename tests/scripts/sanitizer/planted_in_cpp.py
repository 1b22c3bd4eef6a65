"""Bugs in the ticks of Holoscan's FormatConverterOp, and frames that PingTensorTxOp never writes.

Arguments: the kind of memory that the cameras send ("system" or "device"), and a scheduler.
"""

import ctypes
import sys

import numpy as np

from support.apps import chain, plain, run, sink
from support.children import as_tensor, cuda_runtime

from holoscan.conditions import CountCondition
from holoscan.operators import FormatConverterOp, PingTensorRxOp, PingTensorTxOp
from holoscan.resources import UnboundedAllocator

(memory, scheduler), cuda, FRAMES = sys.argv[1:], cuda_runtime(), 12
ROWS = {"overruns": 10, "stale": 11, "marks": 12, "correct": 13}  # which tell them apart
sent = {name: [] for name in ROWS}


def write(address, stream):
    cuda.fill(address, 9, 1, stream) if memory == "device" else ctypes.memset(address, 9, 1)


def after_the_kernel(source, target, size, stream):
    name = next(name for name, rows in ROWS.items() if size == rows * 16 * 3 * 4)
    done[name] += 1
    frame = done[name] - 1
    if name == "overruns":
        write(sent[name][frame] + ROWS[name] * 16 * 3, stream)
    elif name == "stale" and frame > 5:
        write(sent[name][frame - 6], stream)
    elif name == "marks":
        write(sent[name][frame] + 5, stream)


def compose(app):
    pool = UnboundedAllocator(app)

    def camera(name):
        def compute(op_input, op_output, context):
            frame = pool.from_array(np.ones((ROWS[name], 16, 3), "uint8"), memory=memory)
            sent[name].append(frame.ptr)
            op_output.emit({"": as_tensor(frame)}, "out")

        return plain(app, f"camera_{name}", "out", compute, CountCondition(app, FRAMES))

    for name in ROWS:
        source, convert = (
            camera(name),
            FormatConverterOp(app, pool=pool, out_dtype="float32", name=name),
        )
        chain(app, source, convert, PingTensorRxOp(app, name=f"{name}_sink"))
        if name in ("marks", "correct"):
            app.add_flow(source, sink(app, name=f"{name}_viewer"))
    for name, receiver in (("to_cpp", PingTensorRxOp(app, name="rx")), ("to_python", sink(app))):
        ping = PingTensorTxOp(app, CountCondition(app, FRAMES), storage_type=memory, name=name)
        app.add_flow(ping, receiver)


done = dict.fromkeys(ROWS, 0)
cuda.after_each_launch(after_the_kernel)
run(compose, scheduler)
