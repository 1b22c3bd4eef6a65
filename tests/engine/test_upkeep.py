"""A request's work does not grow with the pool. benchmarks/growth.py has the times."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from holopool import Pool
from support.allocators import MB


@pytest.fixture
def pool(sim):
    yield (pool := Pool(max_memory="1GB"))
    sim.library.simRelease(0), pool.close()  # which waits for the stalled stream


@pytest.mark.parametrize("copies", [10, 300])
def test_a_copy_behind_a_stalled_stream_asks_about_one_other(sim, pool, copies):
    stream, source = sim.stream(False), np.zeros(8, "uint8")
    targets = [pool.empty(8) for _ in range(copies)]
    sim.stall(stream), sim.take_counts()
    for target in targets:
        pool.copy(target, source, stream=stream)
    assert sim.take_counts()["cudaEventQuery"] < copies + 20


def pending_on(pool, stream, blocks):
    for address in [pool.allocate_async(256, stream) for _ in range(blocks)]:
        pool.free_async(address, stream)


@pytest.mark.parametrize("blocks", [100, 3000])
def test_a_request_asks_about_few_of_the_pending_blocks(sim, pool, blocks):
    stalled, other = sim.stream(False), sim.stream(False)
    sim.stall(stalled), pending_on(pool, stalled, blocks), sim.take_counts()
    pool.allocate_async(256, other)
    assert 0 < sim.take_counts()["cudaEventQuery"] <= 20


def test_a_stalled_streams_blocks_do_not_hide_anothers_for_good(sim, pool):
    stalled, other = sim.stream(False), sim.stream(False)
    finished = pool.allocate_async(256, other)
    later = [pool.allocate_async(256, stalled) for _ in range(100)]
    sim.stall(stalled), pending_on(pool, stalled, 100)
    pool.free_async(finished, other)
    for address in later:
        pool.free_async(address, stalled)
    sim.library.cudaStreamSynchronize(ctypes.c_void_p(other.ptr))
    third = sim.stream(False)
    assert finished in [pool.allocate_async(256, third) for _ in range(60)]


def test_all_idle_memory_goes_back_in_the_end():
    pool = Pool(backend="host", max_memory="1GB", release_delay=0.01)
    [pool.zeros(64 * MB) for _ in range(4)]
    reserved = []
    while len(reserved) < 2000 and pool.stats().reserved > 8 * MB:
        time.sleep(0.02 if not reserved else 0.001)
        pool.empty(8).free()
        reserved.append(pool.stats().reserved)
    assert reserved[-1] <= 8 * MB


def test_a_pool_that_was_emptied_is_found_again_once_it_has_memory():
    pool = Pool(backend="host")
    pool.empty(8).free(), pool._heap.stop()
    with pytest.raises(ValueError, match="not live"):
        pool.fill(4096)
    pool.fill(pool.allocate(8))


def test_and_when_it_was_emptied_while_a_request_waited():
    pool = Pool(backend="host", max_memory="2MB", on_exhausted="wait", wait_timeout=30)
    first = pool.allocate(2 * MB)
    with ThreadPoolExecutor(1) as thread:
        second = thread.submit(pool.allocate, 2 * MB)
        while not (pool.stats().waits or second.done()):
            time.sleep(0.001)
        pool._heap.stop(), pool.free(first), pool.trim()
    pool.fill(second.result()), pool.fill(second.result())  # the first look files a pool as empty


def test_larger_holes_do_not_keep_an_idle_slab_of_device_memory(sim):
    pool = Pool(max_memory="1GB", release_delay=0.2, release_threshold=0, unknown_readers="trust")
    idle = pool.empty(4 * MB)
    [pool.empty(16 * MB) for _ in range(40)]
    kept = [pool.empty(10 * MB) for _ in range(40)]
    pool.empty(8).free(), idle.free()
    before = pool.stats().reserved
    assert before <= 648 * MB  # so each of those left a hole
    for _ in range(100):
        time.sleep(0.01)
        pool.empty(8).free()
    assert pool.stats().reserved <= before - idle.nbytes
    del kept
