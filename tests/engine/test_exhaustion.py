"""A full pool says why, who holds the memory, and what to write."""

import pickle

import pytest
import yaml

from holopool import OutOfMemoryError
from support.allocators import MB, engine, leave_room_for, manager, pool, soon


def failure(allocator, size, **options):
    with pytest.raises(OutOfMemoryError) as caught:
        allocator.empty(size, **options)
    return caught.value


def test_the_error_carries_its_figures_and_pickles():
    allocator = pool("8MB", backend="host")
    held = allocator.empty(6 * MB)
    allocator.empty(MB)
    original = failure(allocator, 3 * MB)
    original.frame = 7
    error = pickle.loads(pickle.dumps(original))
    assert error.frame == 7
    figures = (error.pool, error.requested, error.in_use, error.pending, error.idle, error.limit)
    assert figures == ("pool", 3 * MB, held.nbytes, 0, MB, 8 * MB)
    assert (error.cause, error.holders) == ("cap", {"(unnamed)": 6 * MB})
    assert all(words in str(error) for words in ("3,145,728", "6 MB in use", "8 MB", error.fix))


BLOCKS = {"storage_type": "device", "block_size": 4_915_200, "num_blocks": 2}
SMALL = {"device_memory_max_size": "10MB"}


@pytest.mark.parametrize(
    ("class_name", "parameters", "memory", "cause", "key"),
    [
        ("StreamOrderedAllocator", SMALL, None, "cap", "device_memory_max_size"),
        ("RMMAllocator", {"host_memory_max_size": "10MB"}, "system", "cap", "host_memory_max_size"),
        (
            "RMMAllocator",
            {"host_memory_max_size": "5MB", "device_memory_max_size": "5MB", "backend": "host"},
            None,
            "cap",
            "device_memory_max_size",
        ),
        ("BlockMemoryPool", BLOCKS, None, "block_count", "num_blocks"),
        ("MemoryManager", {"max_memory": "10MB"}, "pinned", "cap", "max_memory"),
    ],
)
def test_the_suggested_line_fixes_it(cuda, class_name, parameters, memory, cause, key):
    allocator = engine(class_name, **parameters)
    held = [allocator.empty(4_915_200, memory=memory) for _ in range(2)]
    error = failure(allocator, 4_915_200, memory=memory)
    assert (error.cause, list(yaml.safe_load(error.fix))) == (cause, [key])
    fixed = engine(class_name, **parameters | yaml.safe_load(error.fix))
    held += [fixed.empty(4_915_200, memory=memory) for _ in range(3)]


def test_a_request_over_the_block_size_never_waits(cuda):
    parameters = BLOCKS | {"block_size": 24_883_200, "on_exhausted": "wait", "wait_timeout": 1000}
    allocator = engine("BlockMemoryPool", **parameters)
    error = failure(allocator, 33_177_600)
    assert (error.cause, error.fix, allocator.stats().waits) == (
        "block_size",
        "block_size: 33177600",
        0,
    )
    assert "33,177,600" in str(error)
    assert "24,883,200" in str(error)


def test_fragmentation_is_named(cuda):
    allocator = manager("pinned", most="4MB", initial="4MB")
    held = [allocator.empty(MB, memory="pinned") for _ in range(4)]
    del held[::2]
    assert not allocator.is_available(2 * MB, "pinned")
    assert failure(allocator, 2 * MB, memory="pinned").cause == "fragmentation"


@pytest.mark.parametrize("initial", ["0B", "512MB"])
def test_a_full_device_is_blamed(sim, initial):
    leave_room_for(sim, 100 * MB)
    allocator = engine(
        "RMMAllocator",
        device_memory_initial_size=initial,
        device_memory_max_size="1GB",
        host_memory_initial_size="0B",
    )
    error = failure(allocator, 200 * MB)
    assert (error.cause, allocator.stats().reserved) == ("device", 0)
    assert "100 MB free of" in str(error)
    assert error.fix == (None if initial == "0B" else 'device_memory_initial_size: "80MB"')


def test_waiting_ends_when_memory_returns_or_time_is_up():
    allocator = pool("1MB", backend="host", on_exhausted="wait", wait_timeout=60)
    soon(allocator.empty(MB).free)
    assert allocator.empty(MB).nbytes == MB
    assert (allocator.stats().waits, allocator.stats().failures) == (1, 0)

    allocator = pool("1MB", backend="host", on_exhausted="wait", wait_timeout="100ms")
    with allocator.empty(MB):
        assert "after waiting" in str(failure(allocator, MB))


def test_pending_memory_that_could_not_serve_a_request_is_not_waited_for(sim):
    allocator, stream = manager("device", "4MB", "4MB", rdma=True), sim.stream()
    held, release = allocator.empty(MB), sim.stall(stream)
    allocator.empty(MB, memory="pinned", stream=stream)
    allocator.empty(MB, stream=stream)
    with pytest.raises(OutOfMemoryError):
        allocator.native_alloc(held.nbytes)  # it needs a slab of its own, and the cap is full
    release()
