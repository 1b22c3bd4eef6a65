"""An app that knows nothing of holopool, with each kind of bug in a branch of its own.

Arguments: where frames come from (see MAKERS), and a scheduler. "cupy" uses a kernel.
"""

import ctypes
import sys

import numpy as np

from support.apps import chain, plain, run, sink
from support.children import cuda_runtime

from holoscan.conditions import CountCondition
from holoscan.core import Tensor
from holoscan.resources import BlockMemoryPool, UnboundedAllocator

(way, scheduler), FRAMES, ROWS, COLUMNS = sys.argv[1:], 20, 60, 101
SIZE, SHAPE = ROWS * COLUMNS, (ROWS, COLUMNS)
if way == "cupy":
    import cupy
MAKERS = {
    "numpy": lambda pools: np.empty(SHAPE, "uint8"),
    "cupy": lambda pools: cupy.empty(SHAPE, "uint8"),
    "system": lambda pools: pools[0].empty(SHAPE, memory="system"),
    "pinned": lambda pools: pools[0].empty(SHAPE, memory="pinned"),
    "device": lambda pools: pools[1].empty(SHAPE),
}
KERNEL = """extern "C" __global__ void write(unsigned char* to, int size, int value) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < size) to[at] = value;
}"""


def write(address, size, value=7):
    if way == "cupy":
        kernel = cupy.RawKernel(KERNEL, "write")
        kernel((size // 256 + 1,), (256,), (np.uint64(address), np.int32(size), np.int32(value)))
    elif way == "device":
        cuda_runtime().fill(address, value, size, 0)
    else:
        ctypes.memset(address, value, size)


def compose(app):
    pools = UnboundedAllocator(app), way == "device" and BlockMemoryPool(app, 1, 8192, 99)

    def source(name, written=SIZE, then=lambda address: None):
        def compute(op_input, op_output, context):
            frame = Tensor.from_dlpack(MAKERS[way](pools))
            write(frame.data, written)
            then(frame.data)
            op_output.emit({"frame": frame}, "out")

        return plain(app, name, "out", compute, CountCondition(app, FRAMES))

    def stage(name, work=lambda frame: None):
        def compute(op_input, op_output, context):
            work((message := op_input.receive("in"))["frame"])
            op_output.emit(message, "out")

        return plain(app, name, "in out", compute)

    def branch(name, *operators):
        chain(app, *operators, stage(f"after_{name}"), sink(app, name=f"{name}_sink"))

    branch("past", source("past_source"), stage("past", lambda it: write(it.data + SIZE, 1)))
    branch("before", source("before", then=lambda address: write(address - 1, 1)))
    branch("blank", source("blank", written=0))
    branch("rows", source("rows", written=SIZE - 2 * COLUMNS))

    addresses = []

    def write_to_an_old_one(frame):
        addresses.append(frame.data)
        if len(addresses) > 6:
            write(addresses[-7] + 100, 1)

    branch("stale", source("stale_source"), stage("stale", write_to_an_old_one))

    shared = source("shared_source")
    branch("reader", shared, stage("reader"))
    branch("marker", shared, stage("marker", lambda it: write(it.data + 50, 1, 9)))
    app.add_flow(source("kept_source"), sink(app, kept.append, name="keeper"))


kept = []
run(compose, scheduler)
