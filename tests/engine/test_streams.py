"""What the pool does with streams, events and devices, as the simulator counts and checks it."""

import weakref

import pytest

from holopool import _core
from holopool._memory import backend
from support.allocators import KB, MB, on_a_new_thread, pool
from support.processes import SCRIPTS, python
from support.races import SIZE, Reader, overwrite, sevens


def test_trust_misses_an_undeclared_reader(sim):
    allocator, stream, reader = pool(unknown_readers="trust"), sim.stream(), Reader(sim, True)
    buffer = sevens(sim, allocator, stream)
    buffer.__dlpack__(stream=-1)
    reader.read(buffer.ptr)
    del buffer
    overwrite(sim, allocator, stream)
    reader.release()
    sim.synchronize()
    assert "unordered access" in sim.take_violations()[0]


def test_devices_are_kept_apart(sim):
    pools, streams = [pool(dev_id=0), pool(dev_id=1)], [sim.stream(device=0), sim.stream(device=1)]
    for turn in range(20):
        buffer = pools[turn % 2].zeros(SIZE, stream=streams[turn % 2])
        buffer.record_stream(streams[1 - turn % 2])
        on_a_new_thread(buffer.free) if turn % 3 else buffer.free()
        assert sim.current_device() == 0
    assert [each.stats().frees for each in pools] == [10, 10]


@pytest.mark.simulated
def test_a_pool_on_device_1_leaves_device_0_untouched():
    app = SCRIPTS / "streams/pool_on_device_1_leaves.py"
    assert python(app, runtime="simulated").stdout == "0 1\n"


def test_a_warm_pair_only_records_one_event(sim):
    allocator, stream = pool(), sim.stream()
    allocator.empty(MB, stream=stream)
    allocator.empty(MB, stream=stream)
    sim.take_counts()
    for _ in range(100):
        allocator.free_async(allocator.allocate_async(MB, stream), stream)
    counts = sim.take_counts()
    assert counts.pop("cudaEventRecord") == 100
    assert set(counts) <= {"cudaStreamIsCapturing", "cudaStreamGetId", "cudaStreamGetDevice"}


def test_fences_are_rare_and_never_come_from_a_free(sim):
    allocator, fences = pool(), 0
    for _ in range(320):
        address = allocator.allocate(KB)
        fences += sim.take_counts()["cudaEventRecord"]
        allocator.free(address)
        assert not sim.take_counts()
    assert 0 < fences <= 20


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("odd_frames", "grows"), [(2, False), (4, False), (40, True)])
def test_one_odd_batch_of_a_fence_does_not_grow_a_warm_pool(sim, odd_frames, grows, seed):
    sim.configure(seed)
    allocator, stream = pool("1GB"), sim.stream()

    def reserved_after(frames, *sizes):
        for size in sizes * frames:
            release = sim.stall(stream)  # or the simulator may finish a fence as it is raised
            allocator.empty(size, stream=stream).__dlpack__(stream=-1)
            release(), sim.synchronize()
        return allocator.stats().reserved

    warm = reserved_after(64, MB, 256 * KB)
    reserved_after(odd_frames, MB)
    assert (reserved_after(32, MB, 256 * KB) > warm) == grows


def test_a_device_without_pools_uses_cuda_malloc_and_says_so_once(sim, caplog):
    sim.configure(pools=False)
    backend._said.clear()
    sim.take_counts()
    pool().empty(MB), pool().empty(MB)
    assert sim.take_counts()["cudaMalloc"] == 2
    assert caplog.text.count("no memory pools") == 1


def test_a_buffer_keeps_its_streams_alive_and_the_cache_does_not(sim):
    allocator, streams = pool(), [sim.stream(), sim.stream()]
    buffer = allocator.empty(SIZE, stream=streams[0])
    buffer.record_stream(streams[1])
    view, alive = buffer.view(), [weakref.ref(stream) for stream in streams]
    del streams, buffer
    assert all(reference() for reference in alive)
    del view
    assert not any(reference() for reference in alive)


def test_a_forgotten_stream_is_still_waited_for_and_never_touched(sim):
    allocator, reader, writer = pool("64KB", unknown_readers="trust"), Reader(sim), sim.stream()
    buffer = sevens(sim, allocator, reader.stream.ptr)
    reader.read(buffer.ptr)
    _core.forget_stream(reader.stream)
    reader.stream.destroy()
    del buffer
    overwrite(sim, allocator, writer)
    assert reader.saw_sevens()


def test_new_pool_memory_is_ready_for_any_stream(sim):
    for seed in range(5):
        sim.configure(seed)
        assert overwrite(sim, pool(), sim.stream(blocking=False))


def test_polling_an_event_leaves_the_apps_last_error_alone(sim):
    allocator, stream = pool(), sim.stream()
    release = sim.stall(stream)
    allocator.empty(SIZE, stream=stream)
    status = sim.library.cudaSetDevice(99)
    assert allocator.stats().pending == SIZE
    assert sim.library.cudaGetLastError() == status != 0
    release()
