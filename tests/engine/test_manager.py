"""What MemoryManager adds to the contract."""

import asyncio
import logging

import numpy as np
import pytest

from holopool import ClosedError, ConfigError, InvalidBufferError, OutOfMemoryError
from simulator import FROM_A_POOL
from support.allocators import KB, MB, contents, engine, manager


@pytest.fixture(params=["host", "cuda"])
def make(request, cuda):
    kind = "system" if request.param == "host" else "device"
    return lambda **parameters: manager(kind, backend=request.param, **parameters)


def test_options_of_each_kind_reach_cuda(sim):
    plain = engine("MemoryManager")
    tuned = engine(
        "MemoryManager",
        rdma=True,
        pinned_portable=False,
        pinned_write_combined=True,
        managed_read_mostly=True,
        managed_preferred_location="host",
    )
    kinds = ("device", "pinned", "managed")
    flags = [[sim.flags(each.allocate(8, kind)) for kind in kinds] for each in (plain, tuned)]
    assert flags == [[FROM_A_POOL, 1, 0], [0, 4, 1 << 1 | 1 << 3]]


@pytest.mark.parametrize("supported", [True, False])
def test_prefetch_where_the_device_supports_it(sim, supported):
    sim.configure(prefetch=supported)
    pool = engine("MemoryManager", managed_preferred_location="device")
    buffer = pool.empty(KB, memory="managed")
    sim.take_counts()
    assert [buffer.prefetch(to, stream=sim.stream()) for to in ("device", "host", 1)] == [
        supported
    ] * 3
    assert sim.take_counts()["cudaMemPrefetchAsync"] == 3 * supported
    with pytest.raises(InvalidBufferError, match="only managed"):
        pool.empty(8).prefetch()


def test_preallocated_never_grows_or_releases(make):
    pool = make(strategy="preallocated", most="4MB", release_threshold="0B")
    for sizes in ([MB] * 4, [4 * MB], [100, 3 * MB]):
        buffers = [pool.empty(size) for size in sizes]
        del buffers
    with pytest.raises(OutOfMemoryError):
        pool.empty(5 * MB)
    assert pool.clear_cache() == 0
    assert (pool.stats().reserved, pool.stats().system_calls) == (4 * MB, 1)


def test_direct_caches_nothing(make, cuda):
    pool, stream = make(strategy="direct"), cuda.stream()
    for _ in range(3):
        pool.zeros(KB, stream=stream)
        assert pool.stats().reserved == 0
    assert (pool.stats().system_calls, pool.stats().cache_hit_rate) == (6, 0)


def test_native_memory_bypasses_the_cache_and_is_counted(make):
    pool = make()
    cached = pool.empty(MB).ptr
    address = pool.native_alloc(MB)
    assert (address != cached, pool.stats().in_use, pool.stats().reserved) == (True, MB, 2 * MB)
    pool.native_free(address)
    assert (pool.stats().in_use, pool.stats().reserved) == (0, MB)


def test_compact_merges_free_space():
    pool = manager("system", backend="host", initial="8MB")
    buffers = [pool.empty(MB) for _ in range(8)]
    del buffers[:3], buffers[1:]
    assert pool.stats().fragmentation == pytest.approx(3 / 7)
    assert pool.compact() == (MB, 4 * MB, 0)


def test_reset_ends_buffers_and_spares_exports(make):
    pool = make()
    buffer, address = pool.empty(KB), pool.allocate(KB)
    view, exported = buffer.view(8), pool.empty(KB, memory="system")
    array = exported.array()
    array[:] = 7
    pool.reset()
    for old in (buffer, view, exported):
        with pytest.raises(InvalidBufferError, match="reset"):
            pool.fill(old)
    with pytest.raises(InvalidBufferError):
        pool.free(address)
    fresh = [pool.zeros(KB, memory="system"), pool.zeros(KB)]
    del buffer, view, exported
    assert (set(array), pool.stats().in_use) == ({7}, 3 * KB)
    del array, fresh
    assert pool.stats().in_use == 0


def test_close_refuses_requests_and_takes_frees(make):
    with make(initial="1MB") as pool:
        buffer, address = pool.empty(KB), pool.allocate(KB)
        array = pool.zeros(KB, memory="system").array()
    pool.close()
    assert pool.closed
    for use in (lambda: pool.empty(1), lambda: pool.allocate(0), lambda: pool.fill(address)):
        with pytest.raises(ClosedError):
            use()
    with pytest.raises(InvalidBufferError, match="closed"):
        buffer.view()
    buffer.free(), pool.free(address)
    assert not array.any()
    del array
    assert pool.stats().reserved == 0


def test_facts(make):
    pool = make(most="8MB")
    held = pool.empty(2 * MB)
    available, total = pool.memory_info()
    assert 0 < available <= total
    assert (pool.device_name == "host") == (pool.backend == "host")
    assert (pool.dev_id, pool.stats(held.memory).limit, pool.largest_allocation()) == (
        0,
        8 * MB,
        6 * MB,
    )
    pool.empty(MB)
    pool.reset_peaks()
    assert pool.stats().peak_in_use == 2 * MB
    with pytest.raises(ConfigError, match="no device 9"):
        pool.memory_info(9)


def test_memory_of_another_device(sim):
    held = manager(dev_id=1).empty(8 * MB)
    available, total = manager().memory_info(1)
    assert total - available >= held.nbytes


def test_pressure_calls_back_once_per_crossing_and_outside_the_lock(make, caplog):
    pool, levels, batch = make(most="10MB", memory_pressure_threshold=0.5), [], []

    @pool.add_pressure_callback
    def note(pressure):
        levels.append((pressure, pool.stats().in_use))
        pool.empty(8)

    pool.add_pressure_callback(lambda pressure: 1 / 0)
    for _ in range(2):
        batch += [pool.empty(MB) for _ in range(8)]
        assert pool.memory_pressure == 0.8
        batch.clear()
    assert levels == [(0.5, 5 * MB)] * 2
    assert "ZeroDivisionError" in caplog.text

    pool.remove_pressure_callback(note)
    pool.memory_pressure_threshold = 0.1
    with pytest.raises(ConfigError, match="0 to 1"):
        pool.memory_pressure_threshold = 80
    assert pool.memory_pressure_threshold == 0.1
    pool.empty(MB)
    assert len(levels) == 2


def test_pressure_drops_idle_memory():
    pool = manager("system", backend="host", most="10MB", memory_pressure_threshold=0.6)
    pool.empty(3 * MB)
    held = pool.empty(6 * MB)
    assert pool.stats().reserved == held.nbytes


def test_a_given_logger_is_used(make, caplog):
    with caplog.at_level(logging.DEBUG, "mine"):
        make(logger=logging.getLogger("mine")).reset()
    assert [record.name for record in caplog.records] == ["mine"]


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"strategy": "preallocated"}, "needs a size"),
        ({"strategy": "direct", "system_memory_initial_size": "1MB"}, "reserves nothing"),
        ({"max_memory": "1MB", "system_memory_initial_size": "2MB"}, 'max_memory: "2MB"'),
        ({"managed_preferred_location": 9}, "no such device"),
        ({"rdma": "maybe"}, "true or false"),
    ],
)
def test_contradictions_are_refused(cuda, parameters, words):
    with pytest.raises(ConfigError, match=words):
        engine("MemoryManager", **parameters)


def test_asyncio_waits_without_blocking_the_loop(make, cuda):
    async def main():
        async with make(most="1MB") as pool:
            held = await pool.aempty(MB)
            waiter = asyncio.create_task(pool.aempty(MB // 4, "int32"))
            await asyncio.sleep(0.02)
            assert not waiter.done()
            await pool.afree(held)
            buffer, stream = await waiter, cuda.stream(False)

            asyncio.get_running_loop().call_later(0.02, cuda.stall(stream))
            await pool.afill(buffer, 0, stream=stream)
            await pool.acopy(buffer, np.ones(2, "int32"), count=2)
            assert contents(pool, buffer).sum() == 2
            await pool.areset()
            assert buffer.freed
            pool.empty(MB // 2, memory="system")
            assert (
                (await pool.acompact()).largest_free_after == pool.stats().largest_free >= MB // 2
            )
        assert pool.closed

    asyncio.run(main())


def test_cancelling_or_timing_out_leaks_nothing(make):
    pool = make(most="1MB")

    async def main():
        with pool.empty(MB), pytest.raises(OutOfMemoryError):
            await pool.aempty(MB, timeout=0.01)
        with pytest.raises(OutOfMemoryError):
            await pool.aempty(2 * MB)
        for turns in range(30):
            task = asyncio.create_task(pool.aempty(MB))
            for _ in range(turns % 4):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(main())
    assert (pool.stats().in_use, pool.stats().failures) == (0, 2)


def test_aempty_does_not_wait_for_what_the_machine_does_not_have(make):
    with pytest.raises(OutOfMemoryError, match="out of memory"):
        asyncio.run(make(most="4096TB").aempty(2**50))


def test_what_is_released_after_closing_goes_back_too(make):
    with make() as pool:
        export = pool.empty(3 * MB).__dlpack__()
    del export
    assert pool.stats().reserved == 0
