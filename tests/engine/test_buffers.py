"""Views, and exports to other libraries."""

import copy
import ctypes
import operator
import pickle

import numpy as np
import pytest

import holopool
from holopool import InvalidBufferError
from support.allocators import KB, KINDS, contents, engine, manager, pool, soon


class Only:
    def __init__(self, buffer, *names):
        self.buffer = buffer
        for name in names:
            setattr(self, name, getattr(buffer, name))


class OldDlpack:
    def __init__(self, buffer):
        self.__dlpack__ = lambda **_: buffer.__dlpack__()
        self.__dlpack_device__ = buffer.__dlpack_device__


CONSUMERS = {
    "array": lambda buffer: buffer.array(),
    "array struct": np.asarray,
    "versioned DLPack": np.from_dlpack,
    "unversioned DLPack": lambda buffer: np.from_dlpack(OldDlpack(buffer)),
    "array interface": lambda buffer: np.asarray(Only(buffer, "__array_interface__")),
}


@pytest.mark.parametrize("consume", CONSUMERS.values(), ids=CONSUMERS)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "complex64"])
@pytest.mark.parametrize("memory", ["system", "pinned"])
def test_an_export_shares_the_memory_and_keeps_it(cuda, consume, dtype, memory):
    allocator, data = engine("MemoryManager"), np.arange(6).reshape(2, 3).astype(dtype)
    buffer = allocator.from_array(data, memory=memory)
    address, array = buffer.ptr, consume(buffer)
    buffer.free()
    del buffer
    assert (array.ctypes.data, array.dtype) == (address, data.dtype)
    assert np.array_equal(array, data)
    assert allocator.stats().in_use == 256
    del array
    assert allocator.stats().in_use == 0


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_buffers_export(shape):
    buffer = pool(backend="host").zeros(shape, "float32")
    assert buffer.array().shape == np.from_dlpack(buffer).shape == shape


def test_an_unconsumed_capsule_lets_go():
    allocator = pool(backend="host")
    capsules = allocator.empty(8).__dlpack__(), allocator.empty(8).__dlpack__(max_version=(1, 0))
    assert ['"dltensor"' in repr(capsules[0]), "versioned" in repr(capsules[1])] == [True, True]
    del capsules
    assert allocator.stats().in_use == 0


def test_stream_rules_of_the_device_protocols(cuda):
    allocator, stream = pool(), cuda.stream()
    assert allocator.empty(8, stream=stream).__cuda_array_interface__["stream"] == stream.ptr
    assert allocator.empty(8, stream=0).__cuda_array_interface__["stream"] == 1
    assert allocator.empty(8).__cuda_array_interface__["stream"] is None
    buffer = allocator.empty(8, stream=stream)
    assert buffer.__dlpack_device__() == (2, 0)
    with pytest.raises(ValueError, match="forbids"):
        buffer.__dlpack__(stream=0)
    for to_the_cpu in (memoryview, np.asarray, lambda each: each.__dlpack__(dl_device=(1, 0))):
        with pytest.raises((BufferError, TypeError)):
            to_the_cpu(buffer)


@pytest.mark.parametrize(("consumer", "waits"), [(None, 1), (1, 1), (-1, 0), ("same", 0)])
def test_dlpack_waits_only_where_its_consumer_asks(sim, consumer, waits):
    stream = sim.stream()
    buffer = pool().empty(8, stream=stream)
    sim.take_counts()
    buffer.__dlpack__(stream=stream.ptr if consumer == "same" else consumer)
    assert sim.take_counts()["cudaStreamWaitEvent"] == waits


def test_streams_in_every_spelling(cuda):
    stream, allocator = cuda.stream(), pool()
    protocol = type("Stream", (), {"__cuda_stream__": lambda self: (0, stream.ptr)})()
    for spelling in (stream, stream.ptr, np.uint64(stream.ptr), protocol):
        assert allocator.empty(8, stream=spelling).__cuda_array_interface__["stream"] == stream.ptr


def test_views_are_bounds_checked():
    buffer = pool(backend="host").from_array(np.arange(8, dtype="int32"))
    assert buffer.view(4, 2).array().tolist() == [1, 0]
    assert buffer.slice(6).array().tolist() == [6, 7]
    assert buffer.slice(2, 2, "int16").array().tolist() == [1, 0]
    assert buffer.view(32).nbytes == 0
    for view in (lambda: buffer.view(30, 3), lambda: buffer.view(33), lambda: buffer.slice(7, 2)):
        with pytest.raises(InvalidBufferError, match="does not fit"):
            view()
    with pytest.raises(InvalidBufferError, match="not aligned"):
        buffer.view(1).slice(dtype="int32")
    with pytest.raises(holopool.ConfigError):
        buffer.slice(-1)


def test_alignment():
    allocator = pool(backend="host")
    buffers = [allocator.empty(100, alignment=2**power) for power in range(21)]
    assert all(buffer.ptr % max(256, 2**power) == 0 for power, buffer in enumerate(buffers))


def test_record_stream_finds_blocks_through_arrays_and_ignores_others(cuda):
    array = engine("RMMAllocator").empty(100, memory="pinned").array()
    assert holopool.record_stream(array[50:], cuda.stream())
    assert not holopool.record_stream(np.zeros(3), 0)


def _exported(capsule):
    """The address and the device type in a DLPack capsule."""
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return ctypes.c_void_p.from_address(tensor).value, ctypes.c_int.from_address(tensor + 8).value


@pytest.mark.parametrize("write_combined", [True, False])
def test_the_device_is_given_its_own_address_of_pinned_memory(cuda, write_combined):
    allocator, stream = engine("MemoryManager", pinned_write_combined=write_combined), cuda.stream()
    buffer = allocator.empty(KB, memory="pinned").view(16)
    on_device = cuda.device_address(buffer.ptr)
    assert cuda.name == "gpu" or (on_device != buffer.ptr) == write_combined
    assert _exported(buffer.__dlpack__()) == (buffer.ptr, 3)
    assert _exported(buffer.__dlpack__(dl_device=(2, 0))) == (on_device, 2)
    assert _exported(buffer.__dlpack__(stream=stream.ptr))[0] == on_device
    assert holopool.record_stream(on_device, stream)
    allocator.fill(buffer, 5, stream=stream)
    assert set(np.asarray(buffer)) == {5}
    allocator.fill(on_device, 6)
    assert set(np.asarray(buffer)) == {6}
    with pytest.raises(InvalidBufferError, match="do not fit"):
        allocator.fill(on_device, count=KB)


@pytest.mark.managed
@pytest.mark.parametrize("consume", list(CONSUMERS)[1:])
def test_on_jetson_the_cpu_gets_managed_memory_once_the_device_is_idle(sim, consume):
    sim.configure(prefetch=False)
    buffer, unrelated = engine("MemoryManager").zeros(KB, memory="managed"), sim.stream(False)
    soon(sim.stall(unrelated))
    array = CONSUMERS[consume](buffer)
    sim.host_write(array.ctypes.data, 1, KB)
    assert sim.take_violations() == []


@pytest.mark.parametrize(
    ("memory", "name"), [("system", "__array_interface__"), ("device", "__cuda_array_interface__")]
)
def test_only_reading_an_interfaces_address_holds_the_block(cuda, memory, name):
    allocator = engine("MemoryManager")
    asked, read, kept = (allocator.empty(KB, memory=memory) for _ in range(3))
    assert hasattr(asked, name)
    assert getattr(read, name)["data"] == (read.ptr, False)
    interface = getattr(kept, name)
    assert pickle.loads(pickle.dumps(interface))["data"] == (kept.ptr, False)
    del interface
    for buffer in (asked, read, kept):
        buffer.free()
    assert allocator.stats().in_use == 2 * KB
    del read, kept, buffer
    assert allocator.stats().in_use == 0


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
@pytest.mark.parametrize("memory", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", [("x", "u1"), ("y", "<i4")]])
def test_a_copy_or_a_pickle_is_an_equal_buffer_of_its_own(cuda, duplicate, memory, dtype):
    allocator, stream = manager(memory), cuda.stream(False)
    buffer = allocator.empty(
        (3, 5), dtype, memory=memory, stream=stream, label="frame", alignment=8192
    )
    soon(cuda.stall(stream))
    allocator.fill(buffer, 7, stream=stream)
    other = duplicate(buffer)
    allocator.fill(buffer, 9)
    described = operator.attrgetter("shape", "dtype", "memory", "dev_id", "label")
    assert other.ptr % 8192 == 0
    assert described(other) == described(buffer)
    assert set(contents(allocator, other.view())) == {7}
    assert allocator.stats().allocations == 1 + (duplicate is not pickled)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_buffers_in_a_message_are_copied_too(duplicate):
    allocator = pool(backend="host")
    whole = allocator.from_array(np.arange(8, dtype="int16"))
    message = duplicate(
        {"twice": [whole, whole], "part": whole.slice(6), "none": allocator.empty(0)}
    )
    whole.free()
    assert message["twice"][0] is message["twice"][1]
    assert (message["part"].array().tolist(), message["none"].nbytes) == ([6, 7], 0)
    with pytest.raises(InvalidBufferError, match="freed"):
        duplicate(whole)
