"""Kernels run late, in an adversarial order, and the checker sees the bytes that they touch."""

import ctypes
import time

import numpy as np
import pytest

from simulator import build
from support.processes import SCHEDULERS, SCRIPTS, python, script


@pytest.fixture
def streams(sim, cupy):
    return [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]


@pytest.fixture
def image(sim, cupy):
    zeros = cupy.zeros((64, 6), "uint8")
    sim.synchronize()
    return zeros


def test_a_race_between_two_kernels_is_reported_and_can_go_either_way(sim, image, streams):
    winners = set()
    for seed in range(20):
        sim.configure(seed)
        for value, stream in enumerate(streams, 1):
            with stream:
                image[:, value : value + 2] = value  # both write column 2
        sim.synchronize()
        winners.add(int(image.get()[0, 2]))
        (race,) = sim.take_violations()
        assert race.count("a write by stream") == race.count("(cupy_") == 2
    assert winners == {1, 2}


@pytest.mark.parametrize("columns", [(np.s_[:3], np.s_[3:]), (np.s_[::2], np.s_[1::2])])
def test_kernels_on_disjoint_columns_do_not_race(sim, image, streams, columns):
    for value, (stream, own) in enumerate(zip(streams, columns, strict=True), 1):
        with stream:
            image[:, own] += value
    sim.synchronize()
    assert sim.take_violations() == []
    assert [set(image.get()[:, own].flat) for own in columns] == [{1}, {2}]


@pytest.mark.parametrize(("offset", "races"), [(6 * 63 + 1, 1), (6 * 63 + 2, 0)])
@pytest.mark.parametrize("kernel_first", [True, False])
def test_a_fill_of_one_byte_races_only_with_a_kernel_that_reads_it(
    sim, image, streams, kernel_first, offset, races
):
    def read():
        with streams[0]:
            return image[:, 1] + 1

    release = sim.stall(streams[0])  # so that the fill is over, and seen to be, before the kernel
    kept = kernel_first and read()
    sim.fill(image.data.ptr + offset, 9, 1, streams[1])
    kept = kernel_first or read()
    for _ in range(3):  # later accesses must not make the checker forget the first
        streams[1].synchronize()
        sim.fill(image.data.ptr, 9, 1, streams[1])
    release()
    assert len(sim.take_violations()) == races
    del kept


def test_an_event_orders_two_kernels(sim, image, streams):
    with streams[0]:
        image += 1
        streams[1].wait_event(streams[0].record())
    with streams[1]:
        image += 2
        assert set(image.get().flat) == {3}


def test_atomics_on_two_streams_do_not_race(sim, cupy, streams):
    add = cupy.ElementwiseKernel("", "raw int32 total", "atomicAdd(&total[0], 1)", "count")
    total = cupy.zeros(1, "int32")
    sim.synchronize()
    for stream in streams:
        add(total, size=100, stream=stream)
    sim.synchronize()
    assert total.item() == 200


def test_a_kernel_behind_a_host_callback_is_checked(sim, image, streams):
    streams[0].launch_host_func(time.sleep, 0.05)
    for stream in streams:
        with stream:
            image[:, 0] += 1
    assert "unordered access" in sim.take_violations()[0]


def test_a_stalled_kernel_does_not_hide_a_later_race(sim, cupy, image, streams):
    with cupy.cuda.Stream(non_blocking=True) as stalled:
        sim.stall(stalled)
        image[:, 5] += 1
    for stream in streams:
        with stream:
            image[:, 0] += 1
    assert "unordered access" in sim.take_violations()[0]


@pytest.mark.parametrize("frees_first", [False, True])
def test_a_kernel_may_use_memory_until_its_stream_frees_it(sim, cupy, streams, frees_first):
    with streams[0]:
        address = cupy.cuda.runtime.mallocAsync(8, streams[0].ptr)
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 8, None), 0)
        steps = [
            lambda: cupy.ndarray(8, "uint8", memory).fill(1),
            lambda: cupy.cuda.runtime.freeAsync(address, streams[0].ptr),
        ]
        release = sim.stall(streams[0])
        for step in steps[::-1] if frees_first else steps:
            step()
        release()
    assert ["was freed" in each for each in sim.take_violations()] == [True] * frees_first


@pytest.mark.simulated
def test_a_race_that_no_one_waits_for_is_reported_at_exit():
    source = """
        import cupy
        frame, streams = cupy.empty(8, "uint8"), [cupy.cuda.Stream(), cupy.cuda.Stream()]
        for stream in streams:
            with stream:
                frame.fill(1)
        import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(frame))  # never freed
    """
    assert "unordered access" in script(source, runtime="simulated", races=True).stderr


STREAM_AWARE = SCRIPTS / "simulator/stream_aware.py"


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("way", ["holoscans_streams", "from_dlpack"])
def test_the_usual_stream_aware_operators_run(cuda_runtime, way, scheduler):
    assert python(STREAM_AWARE, way, scheduler, runtime=cuda_runtime).stdout == "right\n"


@pytest.mark.simulated
def test_a_stream_aware_emit_is_not_ordered_after_a_private_stream():
    run = python(STREAM_AWARE, "unordered", "greedy", runtime="simulated", races=True)
    assert "unordered access: a read" in run.stderr


def test_a_static_runtimes_functions_are_found_where_its_symbols_say(sim):
    """NVIDIA's shared runtime has the same code, and has not been stripped of those symbols."""
    (path,) = build.wheel_libraries("cudart")
    real, find = ctypes.CDLL(str(path)), sim.library.simFindStaticFunction
    find.restype = ctypes.c_void_p
    for name in ("cudaEventRecord", "cudaEventRecord_ptsz", "cudaMalloc", "cudaGraphLaunch"):
        assert find(bytes(path), name.encode()) == ctypes.cast(real[name], ctypes.c_void_p).value
