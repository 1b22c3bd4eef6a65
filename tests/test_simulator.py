"""The simulator can fail: each rule that it claims to check is broken here on purpose."""

import ctypes
import threading

import pytest

from simulator import Pointer, Size, build
from support.allocators import on_a_new_thread
from support.processes import SCRIPTS, python


@pytest.fixture
def memory(sim):
    address = Pointer()
    sim.call("cudaMalloc", ctypes.byref(address), Size(256))
    yield address.value
    sim.synchronize()
    sim.call("cudaFree", address)


def event(sim):
    handle = Pointer()
    sim.call("cudaEventCreate", ctypes.byref(handle))
    return handle


def test_unordered_reuse_is_reported_and_can_corrupt(sim, memory):
    results = set()
    for seed in range(30):
        sim.configure(seed)
        reader, writer = sim.stream(), sim.stream()
        sim.fill(memory, 1, 1, 0)
        sim.copy(memory + 128, memory, 1, reader)
        sim.fill(memory, 2, 1, writer)
        sim.synchronize()
        results.add(sim.read(memory + 128, 1))
        assert "unordered access" in sim.take_violations()[0]
    assert results == {b"\1", b"\2"}


def test_an_event_orders_two_streams(sim, memory):
    first, second, done = sim.stream(blocking=False), sim.stream(blocking=False), event(sim)
    sim.fill(memory, 1, 1, first)
    sim.call("cudaEventRecord", done, Pointer(first.ptr))
    sim.call("cudaStreamWaitEvent", Pointer(second.ptr), done, 0)
    assert sim.read(memory, 1, second) == b"\1"


@pytest.mark.parametrize("blocking", [True, False])
def test_the_legacy_stream_orders_only_blocking_streams(sim, memory, blocking):
    sim.fill(memory, 1, 1, sim.stream(blocking))
    sim.fill(memory, 2, 1, 0)
    assert bool(sim.take_violations()) != blocking


def test_handles_are_reused_and_dead_ones_reported(sim, memory):
    handle = sim.stream().ptr
    with pytest.raises(RuntimeError):
        sim.fill(memory, 0, 1, handle)
    assert "dead stream" in sim.take_violations()[0]
    assert sim.stream().ptr == handle


def test_an_event_of_the_wrong_device_is_reported(sim):
    stream = sim.stream(device=1)
    with pytest.raises(RuntimeError):
        sim.call("cudaEventRecord", event(sim), Pointer(stream.ptr))
    assert "another device" in sim.take_violations()[0]


@pytest.mark.parametrize(
    "call", [("cudaDeviceSynchronize",), ("cudaStreamQuery", None), ("cudaMalloc", None, Size(1))]
)
def test_a_broken_capture_is_reported(sim, call):
    stream = sim.stream()
    with pytest.raises(RuntimeError, match="EndCapture"), sim.capture(stream):
        on_a_new_thread(lambda: getattr(sim.library, call[0])(*call[1:]))
    assert "broke a graph capture" in sim.take_violations()[0]


@pytest.mark.parametrize(
    "question", ["cudaStreamGetFlags", "cudaStreamGetDevice", "cudaStreamGetId"]
)
def test_a_question_to_a_capturing_stream_breaks_the_capture(sim, question):
    stream = sim.stream(blocking=False)
    with pytest.raises(RuntimeError, match="EndCapture"), sim.capture(stream):
        getattr(sim.library, question)(Pointer(stream.ptr), ctypes.byref(Size()))
    assert "broke a graph capture" in sim.take_violations()[0]


def test_a_pool_trims_in_large_steps_and_only_what_the_host_saw_freed(sim):
    def reserved_after_a_trim():
        size = Size()
        sim.call("cudaMemPoolTrimTo", pool, Size(0))
        sim.call("cudaMemPoolGetAttribute", pool, 5, ctypes.byref(size))
        return size.value >> 20

    pool, stream, blocks = Pointer(), sim.stream(), [Pointer() for _ in range(3)]
    sim.call("cudaMemPoolCreate", ctypes.byref(pool), (ctypes.c_int * 32)(1, 0, 1, 0))
    for block, size in zip(blocks, (1, 64 << 20, 1), strict=True):
        sim.call(
            "cudaMallocFromPoolAsync", ctypes.byref(block), Size(size), pool, Pointer(stream.ptr)
        )
    sim.call("cudaFreeAsync", blocks.pop(1), Pointer(stream.ptr))
    assert reserved_after_a_trim() == 96
    sim.synchronize()
    assert reserved_after_a_trim() == 64  # for two bytes
    for block in blocks:
        sim.call("cudaFreeAsync", block, Pointer(stream.ptr))
    sim.call("cudaMemPoolDestroy", pool)


@pytest.mark.parametrize("jetson", [True, False])
def test_on_jetson_any_gpu_work_keeps_the_cpu_from_managed_memory(sim, memory, jetson):
    sim.configure(prefetch=not jetson)
    managed = Pointer()
    sim.call("cudaMallocManaged", ctypes.byref(managed), Size(8), 1)
    sim.fill(memory, 0, 1, 0)
    assert bool(sim.library.simTouch(managed, Size(8), True, None, True)) == jetson
    assert len(sim.take_violations()) == jetson
    sim.synchronize()
    sim.host_write(managed.value, 1, 8)
    sim.call("cudaFree", managed)


def test_the_gpu_cannot_use_the_host_address_of_write_combined_memory(sim):
    address = Pointer()
    sim.call("cudaHostAlloc", ctypes.byref(address), Size(8), 4)
    with pytest.raises(RuntimeError):
        sim.fill(address.value, 1, 8, 0)
    assert "write-combined" in sim.take_violations()[0]
    sim.fill(sim.device_address(address.value), 1, 8, 0)
    assert sim.read(address.value, 1) == b"\1"
    sim.call("cudaFreeHost", address)


def test_a_free_waits_for_its_own_device_only(sim):
    for device in (0, 1):
        address, stream = Pointer(), sim.stream(blocking=False, device=device)
        sim.call("cudaMalloc", ctypes.byref(address), Size(8))
        sim.fill(address.value, 1, 8, stream)
        sim.call("cudaFree", address)
        assert len(sim.take_violations()) == device


def test_ending_all_stalls_does_not_end_a_host_callback(sim):
    may_return, stream = threading.Event(), sim.stream(blocking=False)
    callback = ctypes.CFUNCTYPE(None, Pointer)(lambda _: may_return.wait())
    sim.call("cudaLaunchHostFunc", Pointer(stream.ptr), callback, None)
    sim.library.simRelease(0)
    waiter = threading.Thread(target=sim.call, args=("cudaStreamSynchronize", Pointer(stream.ptr)))
    waiter.start()
    waiter.join(0.1)
    has_waited = waiter.is_alive()
    may_return.set()
    waiter.join()
    assert has_waited


@pytest.mark.parametrize(("end", "access"), [(0, "a read"), (128, "a write")])
def test_npps_reads_and_writes_are_checked(sim, memory, end, access):
    class Context(ctypes.Structure):
        _fields_ = (("stream", Pointer), ("rest", ctypes.c_char * 40))

    npp, stream = ctypes.CDLL(f"libnppidei.so.{build.cuda_major()}"), sim.stream(blocking=False)
    two_by_one, limits = ctypes.c_int64(2 | 1 << 32), map(ctypes.c_float, (0, 1))
    images = Pointer(memory), 6, Pointer(memory + 128), 24
    assert npp.nppiScale_8u32f_C3R_Ctx(*images, two_by_one, *limits, Context(stream.ptr)) == 0
    sim.fill(memory + end, 0, 1, 0)
    (violation,) = sim.take_violations()
    assert f"races with {access}" in violation


def test_a_kernel_with_no_stand_in_is_refused(sim):
    assert sim.library.cudaLaunchKernel(None, *[Size(1)] * 4, None, Size(0), None) != 0
    assert "no stand-in" in sim.take_violations()[0]


def test_the_cpu_cannot_touch_device_memory():
    app = SCRIPTS / "simulator/cpu_cannot_touch_device_memory.py"
    python(app, runtime="simulated", code=-11)
