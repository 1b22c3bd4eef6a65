"""Small apps that know nothing of holopool. The argument names one of the functions below.

Each gives the work of one operator, "op": as a generator, up to its `yield` in `start`, and
afterwards in `stop`. What it yields is called in each tick. It prints its peaks as JSON.
"""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cupy
import cupyx
import numpy as np

from support.children import cuda_runtime
from support.native_calls import native_calls
from support.stock import SIMULATED, run

from holoscan.conditions import CountCondition
from holoscan.core import Operator
from holoscan.operators import PingTensorTxOp
from holoscan.resources import BlockMemoryPool, RMMAllocator, UnboundedAllocator

KB, MB = 2**10, 2**20
cuda, pool, kept = cuda_runtime(), cupy.get_default_memory_pool(), []


def frames(count):
    def with_count(case):
        case.frames = count
        return case

    return with_count


def arrays(count, size):
    return [cupy.empty(size, "uint8") for _ in range(count)]


def memory_figure(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * KB


@frames(1)
def many_streams():
    def tick(_):
        for _ in range(200):
            with cupy.cuda.Stream() as stream:
                kept.append((stream, arrays(1, KB)))

    yield tick


@frames(4)
def two_sizes():
    yield lambda frame: arrays(20, 10 * MB) if frame % 2 else arrays(4096, 50 * KB)


@frames(4)
def two_sizes_on_the_host():
    def tick(frame):
        size = 10 * MB if frame % 2 else 50 * KB
        made = [np.ones(size, "uint8") for _ in range(200 * MB // size)]
        figures["rise"] = memory_figure("VmHWM") - figures["resident"]
        return made

    yield tick


def after_the_run():
    yield lambda _: arrays(1, 200 * MB)


def with_a_worker():
    with ThreadPoolExecutor(1) as worker:
        yield (
            lambda frame: (
                worker.submit(arrays, 1, 200 * MB).result() if frame % 2 else arrays(1, 200 * MB)
            )
        )


def cupys_tools():
    sizes = []

    class Hook(cupy.cuda.MemoryHook):
        def malloc_preprocess(self, size, **_):
            sizes.append(size)

    def tick(_):
        with Hook():
            array = arrays(1, MB)
        assert pool.used_bytes() == MB == array[0].nbytes

    yield tick
    print("the hook saw", len(sizes), file=sys.stderr)


@frames(1)
def small_arrays():
    def tick(_):
        before = memory_figure("VmRSS")
        kept.extend(np.ones(1032, "uint8") for _ in range(200_000))
        figures["rise"] = memory_figure("VmRSS") - before

    yield tick


@frames(400)
def growing_history():
    def tick(frame):
        kept[:] = arrays(1, frame * 16 * KB)

    yield tick


@frames(30)
def pinned_hoard():
    yield lambda _: kept.append(cupyx.empty_pinned(4 * MB, "uint8"))


def pinned_overrun():
    def tick(_):
        array = cupyx.zeros_pinned(5000, "uint8")
        np.lib.stride_tricks.as_strided(array, (5001,))[-1] = 1

    yield tick


def static_runtime():
    """CuPy's wheel has a CUDA runtime of its own, as TensorRT has."""
    weights = cupy.cuda.runtime.malloc(500 * MB)
    yield lambda _: arrays(1, MB)
    cupy.cuda.runtime.free(weights)


def in_the_first_tick():
    yield lambda frame: frame == 1 and kept.append(cuda.device_memory(500 * MB))


def shared_runtime():
    weights = native_calls().make("device", 500 * MB)
    yield lambda _: arrays(1, MB)
    native_calls().end("free_device", weights)


@frames(20)
def malloc_in_each_tick():
    yield lambda _: native_calls().end("free_device", native_calls().make("device", 3 * MB))


@frames(30)
def direct_leak():
    yield lambda _: native_calls().make("device", MB)


def every_call():
    calls = native_calls()

    def tick(_):
        made = [
            (calls.make(name, 4 * MB), "free_device") for name in ("device", "pitched", "volume")
        ]
        made += [(calls.make(name, MB), "free_pinned") for name in ("pinned", "portable")]
        made.append((calls.make("in_stream_order", 4 * MB), "free_in_stream_order"))
        for memory, end in made:
            calls.end(end, memory)

    yield tick


@frames(40)
def one_model_after_another():
    def tick(frame):
        if frame == 1:
            kept.append(cuda.device_memory(500 * MB))
        if frame == 20:
            cupy.cuda.runtime.free(kept.pop())
            kept.append(cupy.cuda.Memory(500 * MB))

    yield tick


@frames(1)
def untouched_zeros():
    yield lambda _: kept.append(np.zeros(600 * MB, "uint8"))


@frames(12)
def stream_for_each_channel():
    streams = [cupy.cuda.Stream() for _ in range(20)]

    def tick(_):
        for stream in streams:
            with stream:
                kept[:] = arrays(2, 300 * KB) + arrays(1, 3 * MB)

    yield tick


def second_device():
    def tick(frame):
        with cupy.cuda.Device(1):
            kept[:] = arrays(1, 8 * MB) if frame == 1 else kept
            if frame == 2:
                cupy.cuda.runtime.malloc(64 * MB)

    yield tick


@frames(1)
def full_device():
    cuda.configure(capacity=64 * MB)
    arrays(1, 48 * MB)
    yield lambda _: None


def several_pools():
    yield lambda _: None


large_blocks = several_pools


class Worker(Operator):
    def start(self):
        self.steps, self.frame = case(), 0
        self.tick = next(self.steps)

    def compute(self, op_input, op_output, context):
        self.frame += 1
        self.tick(self.frame)

    def stop(self):
        next(self.steps, None)


def add_ping(app, name, allocator, rows):
    count, shape = (
        CountCondition(app, 2 if rows > KB else 40),
        {"rows": rows, "columns": KB, "channels": 1},
    )
    ping = PingTensorTxOp(
        app, count, allocator=allocator, storage_type="device", name=name, **shape
    )
    app.add_flow(ping, Sink(app, name=f"{name}_sink"))


class Sink(Operator):
    def setup(self, spec):
        spec.input("in")

    def compute(self, op_input, op_output, context):
        op_input.receive("in")


def compose(app):
    app.add_operator(Worker(app, CountCondition(app, getattr(case, "frames", 4)), name="op"))
    if name == "full_device":
        add_ping(app, "ping", UnboundedAllocator(app) if sys.argv[2:] else None, 24 * KB)
    if name == "large_blocks":
        add_ping(app, "ping", BlockMemoryPool(app, 1, 20 * MB, 2, name="blocks"), 480)
    for number in range(12 * (name == "several_pools")):
        add_ping(app, f"ping_{number}", RMMAllocator(app, name=f"used_{number}"), 1 + number)
        kept.append(RMMAllocator(app, name=f"spare_{number}"))


name, figures = sys.argv[1], {}
case = globals()[name]
if "own pool" in sys.argv:
    cupy.cuda.set_allocator((own := cupy.cuda.MemoryPool()).malloc)
    own.set_limit(size=int(sys.argv[-1]))
if "default pool" in sys.argv:
    cupy.cuda.set_allocator(pool.malloc)
figures["resident"] = memory_figure("VmRSS")
run(compose)
if name == "after_the_run":
    arrays(1, 200 * MB)
figures |= {"device": cuda.device_peak()} if SIMULATED else {}
print("figures:", json.dumps(figures), file=sys.stderr)
