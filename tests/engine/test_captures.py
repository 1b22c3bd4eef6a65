"""CUDA graph captures stay valid, and nothing hangs or is lost because of one."""

import numpy as np
import pytest

from holopool import CaptureError, _core
from simulator.runtime import THREAD_LOCAL_CAPTURE
from support.allocators import contents, engine, eventually, manager, on_a_new_thread, pool, soon
from support.races import SIZE


def test_the_default_stream_is_served_during_a_capture_and_left_alone(cuda):
    allocator, stream = pool(), cuda.stream()
    with cuda.capture(stream):
        allocator.empty(SIZE, stream=0).__dlpack__()
        assert allocator.stats().in_use == 0


@pytest.mark.parametrize("policy", ["fence", "sync"])
@pytest.mark.parametrize("blocking", [True, False])
def test_a_capture_on_another_thread_stays_valid(cuda, policy, blocking):
    if policy == "sync" and not blocking:
        pytest.skip("CUDA gives no way to see this capture; docs/streams.md says so")
    allocator, capturing, other = pool(unknown_readers=policy), cuda.stream(blocking), cuda.stream()
    buffers = [allocator.empty(SIZE, stream=each) for each in (capturing, other, None)]
    buffers += [allocator.empty(SIZE) for _ in range(20)]

    def work():
        buffers.clear()
        allocator.empty(3 * SIZE, stream=other), allocator.empty(5 * SIZE)
        allocator.trim(), allocator.stats()

    with cuda.capture(capturing):
        on_a_new_thread(work)
    assert eventually(lambda: allocator.stats().in_use == 0)


def _unbounded(memory):
    allocator = engine("UnboundedAllocator")
    return allocator.empty(SIZE, memory=memory).free


def _unbounded_export(stream):
    held = [engine("UnboundedAllocator").empty(SIZE, stream=stream).__dlpack__(stream=-1)]
    return held.clear


def _native():
    allocator = manager()
    address = allocator.native_alloc(SIZE)
    return lambda: allocator.native_free(address)


FREES = {
    "Unbounded, device": lambda _: _unbounded("device"),
    "Unbounded, pinned": lambda _: _unbounded("pinned"),
    "Unbounded, an export": _unbounded_export,
    "direct": lambda _: manager(strategy="direct").empty(SIZE).free,
    "native": lambda _: _native(),
}


@pytest.mark.parametrize("prepare", FREES.values(), ids=FREES)
def test_a_free_that_waits_for_the_device_spares_a_capture_like_inference_ops(cuda, prepare):
    capturing, free = cuda.stream(blocking=False), prepare(cuda.stream())
    with cuda.capture(capturing, THREAD_LOCAL_CAPTURE):  # it raises if the capture was broken
        on_a_new_thread(free)


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("memory", ["pinned", "device"])
@pytest.mark.parametrize("stream_lives", [True, False])
def test_a_block_dropped_during_a_capture_is_reused_after_it(cuda, blocking, memory, stream_lives):
    allocator, stream = manager(memory, "64KB"), cuda.stream(blocking)
    buffer = allocator.zeros(SIZE, memory=memory, stream=stream.ptr)
    address = buffer.ptr
    with cuda.capture(stream):
        del buffer
    if not stream_lives:
        stream.destroy()
    assert allocator.is_available(SIZE, memory)
    assert allocator.empty(SIZE, memory=memory).ptr == address


def test_such_a_block_needs_no_device_wait_once_its_stream_is_named_again(sim):
    allocator, stream = manager("pinned", "64KB"), sim.stream(blocking=False)
    release = sim.stall(sim.stream(blocking=False))
    for _ in range(5):
        buffer = allocator.empty(SIZE, memory="pinned", stream=stream)
        with sim.capture(stream):
            del buffer
    assert (allocator.stats().allocations, allocator.stats().system_calls) == (5, 1)
    release()


@pytest.mark.parametrize("blocking", [True, False])
def test_a_fill_by_the_cpu_of_memory_whose_stream_is_capturing_is_refused(cuda, blocking):
    allocator, stream = manager("pinned"), cuda.stream(blocking)
    named, free = (allocator.zeros(8, memory="pinned", stream=each) for each in (stream, None))
    with cuda.capture(stream):
        allocator.fill(free, 1)
        with pytest.raises(CaptureError, match="before the capture begins, or after it ends"):
            allocator.fill(named, 1)
        with pytest.raises(CaptureError, match="memory that is not a pool's"):
            allocator.copy(free, np.full(8, 2, "uint8"), stream=stream)
    assert (set(np.asarray(free)), set(np.asarray(named))) == ({1}, {0})
    allocator.fill(named, 3)
    assert set(contents(allocator, named)) == {3}


def test_reuse_rests_on_a_free_only_where_a_free_waits(sim):
    """Each device is tested once, so this takes one that no other test has used."""
    sim.configure(devices=4)
    with sim.on_device(3):
        allocator, reader = pool(dev_id=3), sim.stream(False, device=3)
        source, target, writer = allocator.empty(SIZE), allocator.empty(SIZE), sim.stream(False, 3)
    sim.library.simFreeWaits(False)
    try:
        assert not _core.free_waits_for_device(3)
        soon(sim.stall(reader))
        sim.copy(target.ptr, source.ptr, SIZE, reader)
        assert _core.wait_for_device(3)
        sim.fill(source.ptr, 9, SIZE, writer)
        sim.synchronize()
    finally:
        sim.library.simFreeWaits(True)
    assert _core.free_waits_for_device(0)
