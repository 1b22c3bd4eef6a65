"""Costs that must not grow with the pool: each at 30 times a size, and at that size."""

import contextlib
import io
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measuring import bounded, row
from holopool import Pool, _cli
from holopool.resources import BufferAvailableCondition, MemoryManager
from support import apps
from support.allocators import KB, MB
from support.processes import holopool

from holoscan.conditions import CountCondition

SCALE, SAMPLES = 30, 200


def _times(call, samples=SAMPLES):
    times, kept = [], []
    for _ in range(samples):
        started = time.perf_counter_ns()
        kept.append(call())
        times.append((time.perf_counter_ns() - started) / 1000)
    return times


def _host_pool(**parameters):
    return Pool(backend="host", max_memory="64GB", **parameters)


def _growing_among_holes(_, holes):
    pool, sizes = _host_pool(), iter(range(256 * KB, 10**9, 4 * KB))
    blocks = [pool.allocate(256) for _ in range(2 * holes)]
    for address in blocks[::2]:
        pool.free(address)
    pool.compact()
    return _times(lambda: pool.allocate(4 * next(sizes)))


def _stats(_, blocks):
    pool = _host_pool()
    for _ in range(blocks):
        pool.allocate(256)
    return _times(pool.stats)


@contextlib.contextmanager
def _stalled(sim):
    sim.configure(devices=1)  # it stalls only with its checks on
    release = sim.stall(stream := sim.stream(False))
    yield stream
    release(), sim.synchronize(), sim.configure(devices=1, checks=False)


def _copies_behind_a_stall(sim, copies):
    pool, source = Pool(max_memory="1GB"), np.zeros(8, "uint8")
    with _stalled(sim) as stream:
        targets = iter([pool.empty(8) for _ in range(copies + SAMPLES)])
        return _times(lambda: pool.copy(next(targets), source, stream=stream), copies + SAMPLES)[
            copies:
        ]


def _pending_blocks(sim, blocks):
    pool = Pool(max_memory="1GB", unknown_readers="trust")
    with _stalled(sim) as stream:
        for address in [pool.allocate_async(256, stream) for _ in range(blocks)]:
            pool.free_async(address, stream)
        other = sim.stream(False)
        return _times(lambda: pool.allocate_async(256, other))


def _requests_after_an_idle_time(megabytes, rounds=5):
    """The first of each round, and all until the memory has gone."""
    first, later = [], []
    for _ in range(rounds):
        pool = _host_pool(release_delay=0.02)
        kept = [pool.zeros(MB) for _ in range(megabytes // 2)]
        kept += [pool.zeros(16 * KB) for _ in range(32 * megabytes)]
        kept.clear(), time.sleep(0.04)
        first += _times(lambda pool=pool: pool.empty(8).free(), 1)
        while pool.stats().reserved > 8 * MB:
            later += _times(lambda pool=pool: pool.empty(8).free(), 1)
            time.sleep(0.004)
    return first, first + later


def _copy_after_many_pools(_, pools):
    for _ in range(pools):
        apps.run(lambda app: apps.chain(app, apps.ping(app, MemoryManager(app), 1), apps.sink(app)))
    pool, source = _host_pool(), np.zeros(8, "uint8")
    target = pool.empty(8)
    return _times(lambda: pool.copy(target, source), 2000)


def _replay_for_each_pool(_, pools):
    source = f"import holopool\nfor _ in range({pools}): holopool.Pool(backend='host').empty(8)"
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        holopool("run", "--json", "--trace", trace := Path(folder, "trace"), "-c", source)
        return np.divide(_times(lambda: _cli.main(["replay", "--json", str(trace)]), 3), pools)


def _frees_after_a_run(_, blocks):
    """Every other one first, which leaves the most holes."""
    pool = _host_pool()
    buffers = [pool.empty(2048) for _ in range(blocks)]
    pool._heap.stop()
    ordered = iter(buffers[::2] + buffers[1::2])
    return [np.mean(_times(lambda: next(ordered).free(), blocks))]


def _refused_polls(_, blocks):
    times = []

    def compose(app):
        pool = MemoryManager(app, max_memory=f"{256 * blocks}B")
        kept = [pool.empty(256) for _ in range(blocks)]
        condition = BufferAvailableCondition(app, pool, 256)
        source = apps.pooled(
            app, "source", "out", lambda tick: None, pool, CountCondition(app, 1), condition
        )

        def poll(*_):
            times.extend(_times(lambda: condition.check(time.monotonic_ns() - began), 2000))
            kept.clear()

        began = time.monotonic_ns()
        apps.chain(app, source, apps.sink(app))
        app.add_operator(apps.plain(app, "poller", "", poll, CountCondition(app, 1)))

    apps.run(compose)
    return times


CASES = {  # with the smaller size
    "Growing a pool with {:,} holes": (_growing_among_holes, 1000),
    "stats() with {:,} blocks": (_stats, 3400),
    "A copy behind {:,} on a stalled stream": (_copies_behind_a_stall, 100),
    "A request with {:,} blocks pending": (_pending_blocks, 100),
    "The first request with {:,} MB idle": (
        lambda _, size: _requests_after_an_idle_time(size)[0],
        32,
    ),
    "A free after a run, among {:,} blocks": (_frees_after_a_run, 3400),
    "A copy after {:,} pools": (_copy_after_many_pools, 5),
    "replay, for each of {:,} pools": (_replay_for_each_pool, 67),
    "A refused poll, with {:,} blocks": (_refused_polls, 100),
}


def measure(sim):
    for title, (case, size) in CASES.items():
        small, large = case(sim, size), case(sim, SCALE * size)
        yield row(title.format(SCALE * size), f"ourselves, with {size:,}", "µs", large, small, 2)
    longest = max(_requests_after_an_idle_time(1024, rounds=1)[1])
    yield bounded("The longest request while 1 GB is given back", "µs", longest, 1000)
