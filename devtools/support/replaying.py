"""Plays a script of requests on a pool, and reads what it cost from the simulated device."""

import gc
from contextlib import contextmanager
from dataclasses import dataclass, replace

from holopool import OutOfMemoryError, _core
from holopool._memory.failures import FailureExplainer
from holopool._memory.library_pools import describe
from holopool._supervisor.budget import within


@dataclass
class Cost:
    peak: int = 0  # the most that the device held for it
    failures: int = 0


@contextmanager
def measured(sim):
    gc.collect()
    sim.reset_peaks()
    cost, before = Cost(), sim.device_peak()
    yield cost
    cost.peak = sim.device_peak() - before


def play(sim, script, allocate, free):
    """The device keeps up with the host, so no pool has to keep memory for queued work."""
    streams = {number: sim.stream(False) for number in {step.stream for step in script.steps}}

    def allocate_on_an_idle_device(size, number):
        sim.synchronize()
        return allocate(size, streams[number])

    failures = script.play(allocate_on_an_idle_device, lambda it, at: free(it, streams[at]))
    sim.synchronize()
    return failures


def on_one_of_ours(sim, script, make_allocator):
    def allocate(size, stream):
        try:
            return allocator.allocate_async(size, stream)
        except OutOfMemoryError:
            return None

    with measured(sim) as cost:
        allocator = make_allocator()
        cost.failures = play(sim, script, allocate, allocator.free_async)
        allocator._heap.close()
    return cost


def _play_as_cupy(sim, script, malloc):
    import cupy

    def allocate(size, stream):
        with cupy.cuda.ExternalStream(stream.ptr):
            try:
                return malloc(size)
            except MemoryError:
                return None

    return play(sim, script, allocate, lambda *_: None)


def on_cupys_pool(sim, script):
    import cupy

    with measured(sim) as cost:
        pool = cupy.cuda.MemoryPool()
        cost.failures = _play_as_cupy(sim, script, pool.malloc)
        pool.free_all_blocks()
    return cost


def stand_in_for_cupys_pool(cap):
    """As under a budget. Returns the heap, and the function that CuPy would call."""
    import cupy

    info = describe("CuPy", _core.Kind.device)
    config = within(cap, info.heap_config, keeps_limits=False)
    info.heap_config = replace(config, wait_when_exhausted=False)  # no other thread will free
    allocator = _core.CupyAllocator(cupy.cuda, NotImplementedError)  # `take` has no slow path
    allocator.default_pool_limit = int  # so that it follows CuPy's stream rules
    heap = _core.Heap(info.heap_config, FailureExplainer(info))
    return heap, lambda size: allocator.take(heap, size, True)


def on_our_pool_for_cupy(sim, script, budget):
    with measured(sim) as cost:
        heap, malloc = stand_in_for_cupys_pool(_core.SharedCap(budget, True))
        cost.failures = _play_as_cupy(sim, script, malloc)
        heap.close()
    return cost
