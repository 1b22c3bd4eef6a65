"""Two branches, each with a converter that has two blocks. One's stream stalls for a while.

Prints whether the other's GPU work was all over before the stall was.
"""

import sys
import threading
import time

from holopool.resources import BlockMemoryPool, StreamOrderedAllocator
from support.apps import chain, pooled, run
from support.children import cuda_runtime

from holoscan.conditions import CountCondition
from holoscan.operators import FormatConverterOp, PingRxOp
from holoscan.resources import CudaStreamPool

FRAMES, SHAPE = 12, (16, 16, 3)
cuda, released, overtook = cuda_runtime(), threading.Event(), []


def branch(app, name, after_frame):
    frames = StreamOrderedAllocator(app, unknown_readers="pipeline", name=f"{name} frames")
    pool = BlockMemoryPool(app, "device", 16 * 16 * 3 * 4, 2, name=f"{name} converted")
    numbers = iter(range(FRAMES + 1))

    def camera(tick):
        if after_frame(next(numbers), tick, pool):
            tick.emit({"": frames.zeros(SHAPE, stream=tick.stream)})

    streams = CudaStreamPool(app, name=f"{name} streams")
    chain(
        app,
        pooled(app, f"{name} camera", "out", camera, frames, CountCondition(app, FRAMES + 1)),
        FormatConverterOp(app, pool=pool, out_dtype="float32", cuda_stream_pool=streams, name=name),
        PingRxOp(app, name=f"{name} sink"),
    )


def stall(number, tick, pool):
    if number == 2:  # once every kernel is loaded
        release = cuda.stall(tick.stream)
        app_threads.append(threading.Timer(0.8, lambda: (released.set(), release())))
        app_threads[0].start()
    return number < FRAMES


def check(number, tick, pool):
    while number == FRAMES and pool.stats().pending and not released.is_set():
        time.sleep(0.001)
    overtook.append(not released.is_set())
    return number < FRAMES


app_threads = []
run(lambda app: (branch(app, "stalled", stall), branch(app, "healthy", check)), sys.argv[1])
print(overtook[-1])
