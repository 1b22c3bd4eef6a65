"""All of the cap is usable, and idle memory goes back: for every kind of memory."""

import random
import time

import pytest

from holopool import OutOfMemoryError
from simulator import OUT_OF_MEMORY
from support.allocators import KB, KINDS, MB, engine, manager, soon


class Pool:
    def __init__(self, kind, stream, **parameters):
        self.manager, self.kind, self.stream = manager(kind, **parameters), kind, stream

    def take(self, size):
        return self.manager.empty(size, memory=self.kind, stream=self.stream)

    def stats(self):
        self.manager._heap.validate()
        return self.manager.stats(self.kind)


@pytest.fixture(params=[*KINDS, "rdma", "host"])
def make(request, cuda):
    kind, extra = {"rdma": ("device", {"rdma": True}), "host": ("system", {"backend": "host"})}.get(
        request.param, (request.param, {})
    )
    return lambda **parameters: Pool(kind, cuda.stream(), **parameters, **extra)


def test_the_initial_size_does_not_limit_a_request(make):
    pool = make(initial="16MB", most="32MB")
    pool.take(20 * MB)
    pool.take(32 * MB)
    assert pool.stats().peak_reserved == 32 * MB


def test_idle_blocks_are_evicted(make):
    pool = make(most="1GB")
    pool.take(512 * MB)
    assert pool.take(768 * MB).nbytes == 768 * MB


def test_odd_sizes_are_accepted_and_all_usable(make):
    pool = make(initial="1000001B", most="1000001B")
    assert [buffer.ptr % 256 for buffer in (pool.take(1), pool.take(333))] == [0, 0]
    pool.take(1_000_001)
    assert pool.stats().peak_reserved == 1_000_001


@pytest.mark.parametrize("initial", ["0B", "8MB", "16MB"])
def test_many_small_buffers_and_one_large_fit(make, initial):
    pool, sizes = make(initial=initial, most="16MB"), random.Random(0)
    buffers = [pool.take(sizes.randint(KB, 50 * KB)) for _ in range(60)] + [pool.take(8 * MB)]
    assert pool.stats().requested == sum(buffer.nbytes for buffer in buffers)


def test_a_change_of_shape_works_under_the_same_cap(make):
    pool = make(most="4MB")
    for channels, count in ((3, 3), (4, 2)):
        for _ in range(5):
            frames = [pool.take(320 * 320 * channels * 4) for _ in range(count)]
            del frames
    assert pool.stats().failures == 0


def test_varying_sizes_settle(make, cuda):
    pool, sizes, live, calls = make(most="64MB", unknown_readers="trust"), random.Random(1), [], []
    for _ in range(2):
        for _ in range(2000):
            live = [*live[-3:], pool.take(sizes.randint(MB, int(1.2 * MB)))]
            if pool.kind != "device":  # its needs follow the stream's lag, which is random
                cuda.synchronize()
        calls.append(pool.stats().system_calls)
    assert calls[0] == calls[1]


def test_a_large_buffer_has_little_overhead(make):
    pool = make(most="256MB")
    pool.take(72_576_000)
    assert pool.stats().reserved <= 72_576_000 * 1.01


def test_a_refused_growth_step_is_retried_smaller(sim):
    for kind, call in (("device", "Malloc"), ("pinned", "HostAlloc"), ("managed", "MallocManaged")):
        pool = Pool(kind, None, rdma=True)
        sim.fail(f"cuda{call}", status=OUT_OF_MEMORY)
        pool.take(4 * KB)
        assert (pool.stats().reserved, pool.stats().failures) == (4 * KB, 0)


def test_at_the_cap_pending_frees_are_waited_for(make, cuda):
    pool, other = make(most="4MB"), cuda.stream(blocking=False)
    buffers = [pool.take(2 * MB), pool.take(2 * MB)]
    soon(cuda.stall(other))
    for buffer in buffers:
        buffer.record_stream(other)
        buffer.free()
    assert pool.manager.is_available(4 * MB, pool.kind)
    pool.take(4 * MB)
    assert pool.stats().failures == 0


def test_synchronising_releases_nothing(make, cuda):
    pool, seen = make(most="64MB"), set()
    for _ in range(1000):
        pool.take(32 * MB)
        cuda.synchronize()
        stats = pool.stats()
        seen.add((stats.reserved, stats.driver_reserved, stats.system_calls))
    assert len(seen) == 1


def test_the_threshold_is_not_a_cap(make, cuda):
    pool = make(most="256MB", release_threshold="64MB")
    pool.take(200 * MB)
    with pytest.raises(OutOfMemoryError):
        pool.take(300 * MB)
    cuda.synchronize()
    released = pool.manager.trim()
    assert pool.stats().idle <= 64 * MB
    assert released == 200 * MB - pool.stats().reserved
    assert pool.stats().driver_reserved <= 64 * MB


def test_the_initial_size_survives_a_trim(make, cuda):
    pool = make(initial="16MB", most="64MB")
    pool.take(60 * MB)
    cuda.synchronize()
    pool.manager.clear_cache()
    assert pool.stats().reserved == 16 * MB


def test_only_memory_unused_for_the_delay_is_released(make, cuda):
    pool = make(release_threshold="0B", release_delay="200ms")
    large, small = pool.take(32 * MB), pool.take(MB)
    del large, small
    cuda.synchronize()
    deadline = time.monotonic() + 20
    while pool.stats().reserved > 8 * MB and time.monotonic() < deadline:
        pool.take(MB)
        time.sleep(0.005)
    assert MB <= pool.stats().reserved <= 8 * MB


@pytest.mark.parametrize("backend", ["host", "cuda"])
def test_a_small_live_buffer_does_not_pin_the_initial_size(cuda, backend):
    pool = engine(backend=backend, device_memory_initial_size="16MB", device_memory_max_size="32MB")
    held = pool.empty(KB), pool.empty(31 * MB)
    assert pool.stats().requested == sum(buffer.nbytes for buffer in held)


def test_kinds_share_max_memory(cuda):
    pool = engine("MemoryManager", max_memory="8MB")
    for kind in ("device", "pinned", "system"):
        pool.empty(8 * MB, memory=kind)
    held = pool.empty(6 * MB, memory="system")
    assert pool.largest_allocation("pinned") == 2 * MB
    with pytest.raises(OutOfMemoryError, match="max_memory"):
        pool.empty(held.nbytes, memory="pinned")
    assert pool.stats().peak_reserved == 8 * MB
