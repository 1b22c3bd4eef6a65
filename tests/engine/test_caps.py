"""A cap bounds what the simulated device really holds, and little of that is wasted."""

import asyncio
import random
import threading
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator
from holopool import OutOfMemoryError, Pool, _core
from holopool._memory.failures import FailureExplainer
from holopool._supervisor.budget import within
from support import patterns, replaying
from support.allocators import (
    KB,
    MB,
    empty_other_pools,
    engine,
    leave_room_for,
    manager,
    pool,
    soon,
)

STEP = 32 * MB  # in which a CUDA pool reserves
SCRATCH = 4 * 256  # each of four threads' waits for the device may free a block outside the caps


def sized(class_name, prefix="device", **extra):
    def make(initial, most):
        sizes = {"device_memory_initial_size": "0B"}
        sizes |= {"host_memory_initial_size": "0B"} if class_name == "RMMAllocator" else {}
        sizes |= {f"{prefix}_memory_initial_size": f"{initial}B"}
        return engine(class_name, **sizes, **{f"{prefix}_memory_max_size": f"{most}B"}, **extra)

    return make


def blocks(_, most):
    return engine("BlockMemoryPool", storage_type=1, block_size=most // 4, num_blocks=4)


# How to make each, and the kind of memory to ask for.
CLASSES = {
    "RMMAllocator": (sized("RMMAllocator"), "device"),
    "RMMAllocator, pinned": (sized("RMMAllocator", "host"), "pinned"),
    "StreamOrderedAllocator": (sized("StreamOrderedAllocator"), "device"),
    "BlockMemoryPool": (blocks, "device"),
    "MemoryManager": (sized("MemoryManager"), "device"),
    "MemoryManager, rdma": (sized("MemoryManager", rdma=True), "device"),
    "MemoryManager, pinned": (sized("MemoryManager", "pinned"), "pinned"),
    "MemoryManager, managed": (sized("MemoryManager", "managed"), "managed"),
}


def drive(sim, seed, heaps_and_kinds):
    """Four threads ask for a byte to 32 MB, on streams of which one keeps falling behind."""
    streams, served = [None, sim.stream(), sim.stream(False), sim.stream(False)], []

    def work(dice):
        live = []
        for _ in range(40):
            heap, kind = dice.choice(heaps_and_kinds)
            size, stream = dice.randint(1, 2 ** dice.randint(8, 25)), dice.choice(streams)
            size = dice.choice([size, dice.randint(1, 32 * MB)])
            with suppress(OutOfMemoryError):
                live.append(heap.empty_unless_full(size, memory=kind, stream=stream))
                served.append(size)
            del live[dice.randrange(3) : dice.randrange(6)]
            if dice.random() < 0.05:
                heap.trim_without_waiting()

    threads = [threading.Thread(target=work, args=[random.Random(seed + at)]) for at in range(4)]
    for thread in threads:
        thread.start()
    while alive := [thread for thread in threads if thread.is_alive()]:
        release = sim.stall(streams[-1])
        alive[0].join(0.001)
        release()
    for heap, _ in heaps_and_kinds:
        heap.validate()
        heap.close()
    assert sum(served) > 32 * MB


def peak_while(sim, work):
    """Of the bytes in allocations of any kind. Only a CUDA pool takes more from the device."""
    empty_other_pools(sim)
    sim.reset_peaks()
    before = sim.bytes_allocated()[1]
    work()
    return sim.bytes_allocated()[1] - before


@pytest.mark.parametrize("name", CLASSES)
def test_no_class_takes_more_than_its_cap(sim, name):
    make, kind = CLASSES[name]

    @settings(max_examples=5)
    @given(st.integers(0, 999), st.integers(32, 96), st.sampled_from([0, 0.25, 1]))
    def check(seed, megabytes, share):
        def work():
            allocator = make(int(share * megabytes) * MB, megabytes * MB)
            drive(simulator.load(), seed, [(allocator._heap, kind)])

        assert peak_while(sim, work) <= megabytes * MB + SCRATCH

    check()


def under(cap, allocator):
    info = allocator._info
    return _core.Heap(within(cap, info.heap_config, False), FailureExplainer(info))


def test_the_classes_together_take_no_more_than_a_budget(sim):
    @settings(max_examples=10)
    @given(st.integers(0, 999), st.integers(24, 96))
    def check(seed, megabytes):
        def work():
            cap = _core.SharedCap(megabytes * MB, True)
            made = [(make(0, 32 * MB), kind) for make, kind in CLASSES.values()]
            made.append((engine("UnboundedAllocator"), "device"))
            drive(sim, seed, [(under(cap, allocator), kind) for allocator, kind in made])

        assert peak_while(sim, work) <= megabytes * MB + SCRATCH

    check()


@pytest.mark.parametrize("seed", range(4))
def test_a_cuda_pool_serves_any_sizes_within_a_step_of_its_cap(sim, seed):
    script = patterns.Script(patterns.any_sizes, seed, 24 * MB, 44 * MB, 400)
    cost = replaying.on_one_of_ours(sim, script, lambda: pool("64MB", "8MB"))
    assert (cost.failures, cost.peak <= 64 * MB + STEP) == (0, True)


def test_all_of_a_cuda_pools_cap_is_usable_between_scattered_blocks(sim):
    allocator = pool("128MB")
    kept = [allocator.empty(MB) for _ in range(128)][::2]
    assert allocator.is_available(64 * MB)
    assert allocator.empty(64 * MB).nbytes == sum(each.nbytes for each in kept)


@pytest.mark.parametrize("pattern", patterns.PATTERNS[:-1], ids=lambda each: each.__name__)
def test_a_pool_wastes_little_whatever_the_pattern(sim, pattern):
    """With no memory behind it, since a real free takes a time that varies.

    `make bench ARGS=waste` has the simulated device's own peak.
    """
    script, info = patterns.Script(pattern), manager(most="4GB", rdma=True)._info
    config = replace(info.heap_config, cuda=False, addresses_only=True)
    heap = _core.Heap(config, FailureExplainer(info))
    script.play(lambda size, _: heap.allocate(size), lambda address, _: heap.free(address))
    assert script.peak <= heap.snapshot()["peak_reserved"] <= 1.3 * script.peak + 4 * MB


def test_a_busy_device_that_takes_no_slab_back_does_not_stop_a_pool_near_its_cap(sim):
    allocator = manager(most="64MB", rdma=True, unknown_readers="trust")
    allocator.empty(40 * MB), allocator.empty(20 * MB)
    held = [allocator.empty(size * MB) for size in (40, 20)]
    held.clear()
    release = sim.stall(sim.stream(False))
    for size in range(1, 20):
        allocator.empty(size * MB + KB)
    release()
    assert allocator.stats().failures == 0


@pytest.mark.parametrize("idle_pool", ["RMMAllocator", "StreamOrderedAllocator", "MemoryManager"])
@pytest.mark.parametrize("initial", ["0B", "64MB"])
def test_idle_memory_above_an_initial_size_gives_way_on_a_full_device(sim, idle_pool, initial):
    leave_room_for(sim, 128 * MB)
    idle = sized(idle_pool)(32 * MB, 128 * MB)
    addresses = [idle.allocate(32 * MB) for _ in range(4)]
    stream = sim.stream()
    soon(sim.stall(stream))  # so that they are still pending when the other pool asks
    for address in addresses:
        idle.free(address)
    other = manager(most="1GB", initial=initial, rdma=True)
    held = other.empty(64 * MB), other.empty(32 * MB)
    with pytest.raises(OutOfMemoryError, match="out of memory"):
        other.empty(held[1].nbytes)
    assert idle.stats("device").reserved == 32 * MB


def test_a_request_that_waits_gets_what_another_pool_frees_meanwhile(sim):
    leave_room_for(sim, 64 * MB)
    held = manager(rdma=True).empty(40 * MB, stream=sim.stream())
    soon(held.free)
    waiting = manager(rdma=True, on_exhausted="wait", wait_timeout=30)
    assert waiting.empty(30 * MB).nbytes == 30 * MB


def test_an_array_shrinks_in_a_full_pool_with_no_wait_or_failure():
    allocator = pool("8MB", backend="host", on_exhausted="wait")
    with allocator.use_for_numpy():
        array = np.ones(6 * MB, "uint8")
        array.resize(4 * MB, refcheck=False)
        assert (allocator.stats().waits, allocator.stats().failures) == (0, 0)
        array.resize(MB, refcheck=False)
    assert (allocator.stats().in_use, array.all()) == (MB, True)


@pytest.fixture
def with_a_cache():
    cached, levels = Pool(backend="host", max_memory="64MB"), []
    cache = [cached.empty(40 * MB)]
    cached.add_pressure_callback(lambda level: (levels.append(level), cache.clear()))
    return cached, levels


def test_pressure_callbacks_run_before_a_request_fails(with_a_cache):
    cached, levels = with_a_cache
    held = cached.empty(30 * MB)
    assert (levels, cached.stats().failures, cached.stats().waits) == ([1], 0, 0)
    with pytest.raises(OutOfMemoryError):
        cached.empty(held.nbytes + 10 * MB)
    with pytest.raises(OutOfMemoryError):
        cached.empty(65 * MB)  # which no callback could help
    assert (levels, cached.stats().failures) == ([1, 1], 2)


def test_pressure_callbacks_run_before_an_asynchronous_request_waits(with_a_cache):

    cached, levels = with_a_cache
    assert asyncio.run(cached.aempty(30 * MB, timeout=0)).nbytes == 30 * MB
    assert levels == [1]


def test_a_callback_is_called_again_while_it_frees_something():
    cached = Pool(backend="host", max_memory="64MB")
    cache = [cached.empty(10 * MB) for _ in range(5)]
    cached.add_pressure_callback(lambda level: level == 1 and cache.pop())
    assert (cached.empty(40 * MB).nbytes, len(cache)) == (40 * MB, 2)


def test_a_callback_that_allocates_in_vain_is_not_called_again(with_a_cache, caplog):
    cached, levels = with_a_cache
    cached._pressure.callbacks.insert(0, lambda _: cached.empty(30 * MB))
    cached.empty(30 * MB)
    assert (levels, "callback of Pool 'pool' failed" in caplog.text) == ([1], True)


def test_another_pools_callbacks_run_on_a_full_device(sim):
    leave_room_for(sim, 64 * MB)
    cached = manager(most="1GB", rdma=True)
    cache = [cached.empty(40 * MB)]
    cached.add_pressure_callback(lambda _: cache.clear())
    assert manager(rdma=True).empty(30 * MB).nbytes == 30 * MB
