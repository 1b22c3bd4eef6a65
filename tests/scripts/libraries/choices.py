"""What an app does with its libraries in a tick. The argument names a function below."""

import gc
import mmap
import os
import sys
from pathlib import Path

import numpy as np

import simulator
from support.stock import run, stage

from holoscan.conditions import CountCondition

# isort: split
import cupy  # after Holoscan, with which holopool starts

MB = 2**20
sim, own = simulator.load(), cupy.get_default_memory_pool()


def nothing_special():
    cupy.empty(MB, "uint8"), np.empty(MB, "uint8")


def managed_during_the_run():
    cupy.cuda.set_allocator(cupy.cuda.malloc_managed)
    assert isinstance(cupy.empty(MB, "uint8").data.mem, cupy.cuda.ManagedMemory)


def managed_before_the_run():
    assert isinstance(cupy.empty(MB, "uint8").data.mem, cupy.cuda.ManagedMemory)


def warmed_up():
    cupy.empty(64 * MB, "uint8")
    # CuPy's own pool reuses its memory. Under a budget that stays, since a graph may still use it.
    has_a_budget = '"budget": null' not in os.environ["HOLOPOOL_RUN"]
    assert sim.device_peak() == own.free_bytes() == (128 if has_a_budget else 64) * MB
    own.free_all_blocks()
    available, total = cupy.cuda.runtime.memGetInfo()
    assert available == total


def large_numpy_temporary():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    before = resident()
    np.ones(200 * MB, "uint8")
    zeros = [np.zeros(20 * MB, "uint8") for _ in range(5)]
    assert resident() - before < 30 * MB and not any(each.any() for each in zeros)
    del zeros
    for size in range(1, 20):
        np.ones(size * MB, "uint8")
    assert resident() - before < 50 * MB


def limit():
    own.set_limit(size=MB)
    try:
        cupy.empty(2 * MB, "uint8")
    except cupy.cuda.memory.OutOfMemoryError:
        return
    raise AssertionError("the limit was ignored")


def capture():
    stream = cupy.cuda.Stream(non_blocking=True)
    with sim.capture(stream) as graph, stream:
        kept = cupy.zeros(MB, "uint8")
    graph.launch(stream)
    assert not kept.get(stream).any()


def full_device():
    sim.configure(capacity=20 * MB)
    gc.disable()
    for _ in range(10):
        cycle = {"array": cupy.empty(8 * MB, "uint8")}
        cycle["itself"] = cycle
        del cycle
    try:
        cupy.empty(30 * MB, "uint8")
    except cupy.cuda.memory.OutOfMemoryError:
        return
    raise AssertionError("the device gave more than it has")


def second_device():
    with cupy.cuda.Device(1):
        array = cupy.empty(MB, "uint8")
    assert (sim.device_of(array.data.ptr), array.device.id) == (1, 1)
    assert not sim.flags(array.data.ptr) & simulator.FROM_A_POOL


def undeclared_reader():
    """CuPy's pool gives a block only to the stream that it was made on, so this is safe there."""
    first, reader, other = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))
    with first:
        frame, copy = cupy.asarray(np.full(MB, 7, "uint8")), cupy.empty(MB, "uint8")
    first.synchronize()
    release = sim.stall(reader)
    sim.copy(copy.data.ptr, frame.data.ptr, MB, reader)
    first.wait_event(reader.record())
    del frame
    for stream in (other, first):
        with stream:
            sim.fill(cupy.empty(MB, "uint8").data.ptr, 9, MB, stream)
    sim.runs_dry(other), release(), sim.synchronize()
    assert set(copy.get()) == {7}


if sys.argv[1] == "managed_before_the_run":
    cupy.cuda.set_allocator(cupy.cuda.malloc_managed)
if sys.argv[1] == "warmed_up":
    cupy.empty(64 * MB, "uint8")
work = globals()[sys.argv[1]]
run(
    lambda app: app.add_operator(
        stage(app, "op", work, CountCondition(app, 1), inputs=(), sends=False)
    )
)
