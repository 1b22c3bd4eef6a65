"""A PooledOperator writes on a stream of its own, and emits inside that `with`.

Arguments: the kind of stream, and "unguarded" to emit past the tick. Prints what was received.
"""

import sys

from holopool.resources import StreamOrderedAllocator
from support.allocators import soon
from support.apps import chain, pooled, run
from support.children import cuda_runtime
from support.side_streams import SideStream, load_torch

from holoscan.conditions import CountCondition

cuda, (kind, *unguarded) = cuda_runtime(), sys.argv[1:]
if "PyTorch" in kind:
    load_torch(cuda)
first, second, releases = SideStream(cuda, kind), SideStream(cuda, kind), []


def write_late(buffer, value, stream):
    releases.append(cuda.stall(stream))
    cuda.fill(buffer.ptr, value, buffer.nbytes, stream)
    if not unguarded:
        soon(releases[-1])


def produce(tick):
    frame = tick.empty(256)
    cuda.fill(frame.ptr, 1, 256, tick.stream)
    cuda.synchronize()
    with first.current():
        write_late(frame, 7, first)
        if unguarded:
            tick.op_output.emit({"frame": frame.view()}, "out", emitter_name="PyObject")
        else:
            tick.emit({"frame": frame})


def consume(tick):
    with second.current():
        frame = tick.receive_tensors()["frame"]
        print(*set(cuda.read(getattr(frame, "ptr", None) or frame.data, 256, second)))
    releases.pop()()


def compose(app):
    pool = StreamOrderedAllocator(app)
    source = pooled(app, "source", "out", produce, pool, CountCondition(app, 1))
    chain(app, source, pooled(app, "sink", "in", consume, pool))


run(compose)
