"""A failure at each CUDA call in turn: a typed error, exact counts, and nothing leaked."""

import gc
import itertools

import numpy as np
import pytest

from holopool import ConfigError, CudaError, OutOfMemoryError
from holopool._memory import transfers
from simulator import OUT_OF_MEMORY, UNKNOWN_ERROR
from support.allocators import KB, MB, empty_other_pools, engine

# If one of these fails, CUDA keeps the object, and there is nothing to retry it with.
DESTRUCTORS = ("cudaEventDestroy", "cudaStreamDestroy", "cudaMemPoolDestroy")


def steps(first, second, one, other):
    """Each may fail. Together they make every CUDA call of the engine."""
    held, data = [], np.arange(KB, dtype="int32")
    for memory in ("device", "pinned", "managed"):
        yield lambda memory=memory: held.append(first.from_array(data, memory=memory, stream=one))
    yield lambda: held and held[0].record_stream(other)
    yield lambda: held and held[0].__dlpack__(stream=other.ptr)
    yield lambda: [each.prefetch(stream=one) for each in held if each.memory == "managed"]
    yield lambda: held and second.from_array(held[0])
    yield held.clear
    for stream in (one, other, None, one):
        yield lambda stream=stream: first.zeros(2 * MB, stream=stream)
    yield lambda: first.empty(2 * MB, stream=other).__dlpack__(stream=-1)
    yield lambda: first.zeros(2 * MB, stream=one)
    yield lambda: first.native_free(first.native_alloc(KB, "pinned"))
    yield from (first.stats, first.clear_cache, first.memory_info, first.reset)


def scenario(sim, streams, **parameters):
    errors = []
    try:
        sizes = {"device_memory_initial_size": "1MB", "device_memory_max_size": "2MB"}
        first = engine("MemoryManager", managed_read_mostly=True, **sizes, **parameters)
        second = engine("MemoryManager", dev_id=1, **sizes)
    except (CudaError, ConfigError) as error:
        return [str(error)]
    for step in steps(first, second, *streams):
        try:
            step()
        except (CudaError, OutOfMemoryError) as error:
            errors.append(str(error))
        first._heap.validate(), second._heap.validate()

    reached = not sim.library.simFailureIsPending()
    sim.fail("", skipped=-1 if reached else 0)
    for manager in (first, second):
        stats = manager.stats()
        assert (stats.in_use, stats.frees) == (0, stats.allocations)
        assert manager.zeros(2 * MB).nbytes == 2 * MB
        manager.close()
        assert manager.stats().reserved == 0
    return errors


def settle(sim):
    sim.synchronize()
    transfers.release_finished()
    transfers._staging_heap.cache_clear()
    gc.collect(0)
    return sim.library.simLiveObjects()


@pytest.mark.parametrize("status", [UNKNOWN_ERROR, OUT_OF_MEMORY])
@pytest.mark.parametrize(
    ("peers", "parameters"), [(True, {}), (False, {"rdma": True, "unknown_readers": "sync"})]
)
def test_each_call_fails_in_turn(sim, status, peers, parameters):
    streams = sim.stream(), sim.stream(blocking=False)
    empty_other_pools(sim)
    sim.configure(peers=peers)
    sim.take_counts()
    assert scenario(sim, streams, backend="cuda", **parameters) == []
    calls = [
        name for name in sim.take_counts() if name.startswith("cuda") and name not in DESTRUCTORS
    ]
    baseline, errors = settle(sim), 0

    for call in calls:
        for skipped in itertools.count():
            sim.configure(peers=peers)
            sim.fail(call, skipped, status)
            errors += len(scenario(sim, streams, backend="cuda", **parameters))
            if sim.library.simFailureIsPending():
                sim.configure()
                break
            assert settle(sim) == baseline, (call, skipped)
            assert sim.take_violations() == [], (call, skipped)
    assert len(calls) > 15
    assert errors > 100
