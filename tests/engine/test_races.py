"""No block is reused unordered. Each test checks the bytes, and the simulator checks for races."""

import asyncio
import contextlib
import gc

import numpy as np
import pytest

import holopool
from simulator.runtime import THREAD_LOCAL_CAPTURE
from support.allocators import contents, engine, manager, on_a_new_thread, pool, soon
from support.races import SIZE, Reader, overwrite, race, sevens


@pytest.mark.parametrize("most", ["64KB", "64MB"])
@pytest.mark.parametrize("declare", ["buffer", "view", "address"])
@race
def test_a_declared_reader_is_waited_for(cuda, guard, most, declare):
    allocator, stream, reader = guard(pool(most)), cuda.stream(), Reader(cuda)
    buffer = sevens(cuda, allocator, stream)
    address = buffer.ptr
    reader.read(address)
    target = {"buffer": buffer, "view": buffer.view(1000, 8), "address": address + 77}[declare]
    assert holopool.record_stream(target, reader.stream)
    del buffer, target
    assert (overwrite(cuda, allocator, stream) == address) == (most == "64KB" or not guard.on)
    return reader.saw_sevens()


@pytest.mark.parametrize("policy", ["fence", "sync"])
@race
def test_an_undeclared_reader_of_an_export_is_waited_for(cuda, guard, policy):
    allocator, stream = guard(pool("64KB", unknown_readers=policy)), cuda.stream(blocking=False)
    declared, silent = Reader(cuda, blocking=True), Reader(cuda, blocking=True)
    buffer = sevens(cuda, allocator, stream)
    capsule = buffer.__dlpack__(stream=-1)
    declared.read(buffer.ptr), silent.read(buffer.ptr)
    buffer.record_stream(declared.stream)
    if policy == "sync":
        soon(declared.release), soon(silent.release)
    del buffer, capsule
    overwrite(cuda, allocator, stream)
    declared.release()
    cuda.runs_dry(stream)
    return silent.saw_sevens() and declared.saw_sevens()


@pytest.mark.parametrize("spare_room", [False, True])
@pytest.mark.parametrize("capture", [False, True])
@race
def test_unbounded_waits_for_an_undeclared_reader_on_any_stream(cuda, guard, spare_room, capture):
    allocator, stream, reader = engine("UnboundedAllocator"), cuda.stream(False), Reader(cuda)
    if spare_room:  # a block that shares its slab cannot be given to cudaFree
        allocator.empty(2 * SIZE, stream=stream)
    buffer = sevens(cuda, allocator := guard(allocator), stream if spare_room else None)
    capsule = buffer.__dlpack__(stream=-1)
    reader.read(buffer.ptr)
    soon(reader.release)
    held, blocking = [buffer, capsule], cuda.stream()
    del buffer, capsule
    with cuda.capture(blocking, THREAD_LOCAL_CAPTURE) if capture else contextlib.nullcontext():
        on_a_new_thread(held.clear)
    overwrite(cuda, allocator, stream)
    return reader.saw_sevens()


@race
def test_a_pointer_freed_with_no_stream_is_reused_only_when_finished(cuda, guard):
    allocator, reader = guard(pool("64KB")), Reader(cuda, blocking=True)
    address, writer = allocator.allocate(SIZE), cuda.stream(blocking=False)
    allocator.fill(address, 7)
    reader.read(address)
    allocator.free(address)
    soon(reader.release)
    assert allocator.allocate(SIZE) == address
    cuda.fill(address, 9, SIZE, writer)
    cuda.runs_dry(writer)
    assert allocator.stats().waits == guard.on
    return reader.saw_sevens()


@race
def test_memory_that_the_cpu_writes_is_reused_only_when_finished(cuda, guard):
    allocator, reader = guard(manager("pinned", "64KB")), Reader(cuda)
    buffer = sevens(cuda, allocator, reader.stream, memory="pinned")
    reader.read(buffer.ptr)
    del buffer
    soon(reader.release)
    again = allocator.empty(SIZE, memory="pinned", stream=reader.stream)
    cuda.host_write(again.ptr, 9, SIZE)
    return reader.saw_sevens()


@race
def test_order_survives_a_pass_through_another_stream(cuda, guard):
    allocator, a, b, c = guard(pool("64KB")), Reader(cuda), cuda.stream(False), cuda.stream(False)
    buffer = sevens(cuda, allocator, a.stream)
    a.read(buffer.ptr)
    del buffer
    allocator.empty(SIZE, stream=b)
    overwrite(cuda, allocator, c)
    return a.saw_sevens()


@race
def test_a_reused_handle_is_another_stream(cuda, guard):
    allocator, reader = guard(pool("64KB")), Reader(cuda)
    handle = reader.stream.ptr
    buffer = sevens(cuda, allocator, handle)
    reader.read(buffer.ptr)
    buffer.free()
    reader.stream.destroy()
    fresh = cuda.stream(False)
    assert cuda.name == "gpu" or fresh.ptr == handle
    overwrite(cuda, allocator, fresh)
    return reader.saw_sevens()


@race
def test_the_per_thread_stream_differs_by_thread(cuda, guard):
    allocator, reader = guard(pool("64KB")), Reader(cuda)
    reader.stream = 2
    buffer = sevens(cuda, allocator, 2)
    reader.read(buffer.ptr)
    del buffer
    on_a_new_thread(lambda: overwrite(cuda, allocator, 2))
    return reader.saw_sevens()


@race
def test_a_per_thread_buffer_may_be_dropped_on_another_thread(cuda, guard):
    allocator = guard(pool("64KB", unknown_readers="trust"))
    reader, writer = Reader(cuda), cuda.stream(False)
    reader.stream = 2
    buffer = sevens(cuda, allocator, 2)
    reader.read(buffer.ptr)
    on_a_new_thread(buffer.free)
    overwrite(cuda, allocator, writer)
    return reader.saw_sevens()


@race
def test_aempty_takes_the_callers_own_per_thread_stream(cuda, guard):
    allocator, reader = manager(most="64KB"), Reader(cuda)
    buffer = sevens(cuda, allocator, reader.stream)
    reader.read(buffer.ptr)
    soon(reader.release)
    if guard.on:
        buffer.free()
        buffer = asyncio.run(allocator.aempty(SIZE, stream=2))
    cuda.fill(buffer.ptr, 9, SIZE, 2)
    cuda.runs_dry(2)
    return reader.saw_sevens()


@race
def test_a_buffer_from_aempty_is_held_back_for_the_callers_own_stream(cuda, guard):
    allocator, reader = manager(most="64KB", unknown_readers="trust"), Reader(cuda)
    reader.stream, writer = 2, cuda.stream(False)
    buffer = asyncio.run(allocator.aempty(SIZE, stream=2 if guard.on else None))
    allocator.fill(buffer, 7)
    reader.read(buffer.ptr)
    del buffer
    overwrite(cuda, allocator, writer)
    return reader.saw_sevens()


@pytest.mark.parametrize("call", ["acopy", "afill"])
@race
def test_acopy_and_afill_follow_the_callers_own_per_thread_stream(cuda, guard, call):
    allocator, reader = manager(), Reader(cuda)
    reader.stream, stream = 2, 2 if guard.on else cuda.stream(False)
    buffer, nines = sevens(cuda, allocator, None), allocator.from_array(np.full(SIZE, 9, "uint8"))
    reader.read(buffer.ptr)
    soon(reader.release)
    asyncio.run(getattr(allocator, call)(buffer, nines if call == "acopy" else 9, stream=stream))
    return reader.saw_sevens()


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("most", ["64KB", "128KB"])
@race
def test_a_buffer_dropped_during_its_streams_capture_stays_ordered(cuda, guard, blocking, most):
    allocator, reader = guard(pool(most, unknown_readers="trust")), Reader(cuda, blocking)
    buffer, writer = sevens(cuda, allocator, reader.stream), cuda.stream(False)
    reader.read(buffer.ptr)
    with cuda.capture(reader.stream):
        del buffer
    soon(reader.release)
    overwrite(cuda, allocator, writer)
    return reader.saw_sevens()


@race
def test_an_export_orders_its_consumer_after_the_producer(cuda, guard):
    allocator, producer, consumer = pool(), cuda.stream(False), cuda.stream(False)
    buffer = sevens(cuda, allocator, producer)
    soon(cuda.stall(producer))
    cuda.fill(buffer.ptr, 9, SIZE, producer)
    buffer.__dlpack__(stream=consumer.ptr if guard.on else -1)
    return cuda.read(buffer.ptr, 1, consumer) == b"\x09"


@race
def test_the_cpu_waits_for_a_copy_into_pinned_memory(cuda, guard):
    allocator, stream = engine("RMMAllocator"), cuda.stream()
    source, pinned = sevens(cuda, allocator, stream), allocator.zeros(SIZE, memory="pinned")
    early_view = np.asarray(pinned)
    soon(cuda.stall(stream))
    allocator.copy(pinned, source, stream=stream)
    seen = set(np.asarray(pinned) if guard.on else early_view)
    cuda.host_write(pinned.ptr, 0, SIZE)
    return seen == {7}


@race
def test_a_foreign_device_array_is_read_after_its_stream(cuda, guard):
    allocator, stream = engine("MemoryManager"), cuda.stream(False)
    memory = sevens(cuda, allocator, None)
    soon(cuda.stall(stream))
    cuda.fill(memory.ptr, 5, 4, stream)
    interface = {"shape": (4,), "typestr": "|u1", "data": (memory.ptr, False)}
    interface["stream"] = stream.ptr if guard.on else None
    foreign = type("Foreign", (), {"__cuda_array_interface__": interface})()
    return contents(allocator, allocator.from_array(foreign)).tolist() == [5] * 4


@race
def test_dropping_a_pool_with_pending_work_is_safe(cuda, guard):
    allocator, reader, writer = guard(pool()), Reader(cuda), cuda.stream(False)
    buffer, next_pool = sevens(cuda, allocator, reader.stream), pool() if guard.on else allocator
    reader.read(buffer.ptr)
    soon(reader.release)
    del buffer, allocator
    gc.collect(0)
    overwrite(cuda, next_pool, writer)
    return reader.saw_sevens()
