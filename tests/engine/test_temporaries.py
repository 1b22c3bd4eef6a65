"""The short cut for temporaries in system memory changes nothing that can be seen."""

import dataclasses
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from holopool import InvalidBufferError, Pool
from support.allocators import KB, MB, pool, soon

# A share, and a size to allocate or None to free one of its blocks.
STEPS = st.tuples(st.sampled_from("ab"), st.sampled_from([KB, KB + 1, 64 * KB, None, None, None]))


def figures_after(steps, look):
    whole = Pool(backend="host")
    shares, live = {name: whole.share(name) for name in "ab"}, {"a": [], "b": []}
    for name, size in steps:
        if size:
            address = shares[name].allocate(size)
            assert address not in live["a"] + live["b"]
            live[name].append(address)
        elif live[name]:
            shares[name].free(live[name].pop())
        look(whole)
    whole._heap.validate()
    return dataclasses.replace(whole.stats(), largest_free=0, fragmentation=0)


@given(st.lists(STEPS, min_size=20, max_size=80))
def test_the_figures_are_those_of_a_pool_that_is_looked_at_after_each_step(steps):
    assert figures_after(steps, lambda _: None) == figures_after(steps, Pool.stats)


def warm(allocator, size=MB):
    for _ in range(3):
        allocator.free(address := allocator.allocate(size))
    return address


def test_a_second_free_is_refused():
    allocator = pool(backend="host")
    with pytest.raises(InvalidBufferError, match="already freed"):
        allocator.free(warm(allocator))
    assert (allocator.stats().allocations, allocator.stats().frees) == (3, 3)


def test_its_room_serves_another_size():
    allocator = pool("1MB", backend="host")
    warm(allocator)
    allocator.allocate(MB // 2), allocator.allocate(MB // 2)
    assert allocator.stats().in_use == MB


def test_its_free_wakes_a_request_that_waits():
    allocator = pool("1MB", backend="host", on_exhausted="wait", wait_timeout=30)
    warm(allocator)
    address = allocator.allocate(MB)
    soon(lambda: allocator.free(address))
    assert allocator.allocate(MB) == address


def test_a_steady_temporary_does_not_keep_idle_memory_from_going_back():
    allocator = Pool(backend="host", max_memory="1GB", release_delay=0.01, release_threshold=0)
    allocator.free(allocator.allocate(64 * MB))
    for _ in range(200):
        warm(allocator, KB), time.sleep(0.002)
    assert allocator.stats().reserved < 64 * MB


def test_zeros_that_take_its_place_are_cleared():
    with pool(backend="host").use_for_numpy():
        for _ in range(3):
            np.ones(MB, "uint8")
            assert not np.zeros(MB, "uint8").any()


def test_pressure_is_reported_at_each_crossing():
    allocator, levels = Pool(backend="host", max_memory="1MB"), []
    allocator.add_pressure_callback(levels.append)
    warm(allocator)
    assert levels == [1.0] * 3


@pytest.mark.parametrize("end", [Pool.reset, Pool.close])
def test_it_ends_with_its_pool(end):
    allocator = Pool(backend="host")
    warm(allocator), end(allocator)
    assert (allocator.stats().in_use, allocator.stats().frees) == (0, 3)
