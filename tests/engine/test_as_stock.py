"""Where an app can tell, memory is of the kind and on the device that the stock class gives."""

import random

import pytest

from holopool import OutOfMemoryError
from simulator import FROM_A_POOL
from support.allocators import KB, MB, contents, engine, on_a_new_thread, resource, soon
from support.processes import SCRIPTS, python


def rmm(initial="16MB", most="32MB"):
    return engine("RMMAllocator", device_memory_initial_size=initial, device_memory_max_size=most)


@pytest.mark.parametrize(
    ("memory", "calls"),
    [("device", ("cudaMalloc", "cudaFree")), ("pinned", ("cudaHostAlloc", "cudaFreeHost"))],
)
def test_unbounded_makes_the_calls_that_stock_makes(sim, memory, calls):
    allocator = engine("UnboundedAllocator")
    allocator.empty(1)
    sim.take_counts()
    for _ in range(10):
        allocator.free(allocator.allocate(MB, memory))
    assert sim.take_counts() == dict.fromkeys(calls, 10)
    assert allocator.stats().driver_reserved == 0


@pytest.mark.parametrize("policy", ["sync", "fence"])
def test_unbounded_follows_the_threads_current_device(sim, policy):
    allocator = resource("UnboundedAllocator", unknown_readers=policy)

    def allocate(device):
        with sim.on_device(device):
            buffer = allocator.zeros(KB)
            assert allocator.dev_id == buffer.dev_id == sim.device_of(buffer.ptr) == device
            return buffer

    for _ in range(20):
        buffers = [on_a_new_thread(lambda device=device: allocate(device)) for device in (1, 0)]
        assert [buffer.__dlpack_device__() for buffer in buffers] == [(2, 1), (2, 0)]
        assert not contents(allocator, buffers[0]).any()
        assert (allocator.stats("device").in_use, allocator.dev_id) == (2 * KB, 0)
        del buffers
    allocator._heap.validate()
    assert allocator.stats().frees == 40


@pytest.mark.parametrize("failing", [False, True])
def test_unbounded_waits_for_declared_readers_on_both_devices(sim, failing):
    allocator, spare = engine("UnboundedAllocator", dev_id=0), engine().empty(2 * KB)
    readers, writer = [sim.stream(False, device) for device in (0, 1)], sim.stream(False)
    buffer = allocator.zeros(KB)
    for number, reader in enumerate(readers):
        soon(sim.stall(reader))
        sim.copy(spare.ptr + number * KB, buffer.ptr, KB, reader)
        buffer.record_stream(reader)
    if failing:
        sim.fail("cudaMalloc")
    buffer.free()
    allocator.zeros(KB, stream=writer)
    assert (sim.take_violations(), allocator.stats().pending <= KB) == ([], True)


def test_unbounded_keeps_to_a_dev_id_that_it_is_given(sim):
    allocator = engine("UnboundedAllocator", dev_id=0)
    with sim.on_device(1):
        assert allocator.dev_id == sim.device_of(allocator.allocate(KB)) == 0


@pytest.mark.simulated
def test_unbounded_on_device_1_leaves_device_0_untouched():
    app = SCRIPTS / "as_stock/unbounded_on_device_1_leaves.py"
    assert python(app, runtime="simulated").stdout == "0 1\n"


def test_rmms_small_blocks_share_slabs_up_to_the_cap(cuda):
    allocator = rmm("1MB", "2MB")
    buffers = [allocator.empty(100) for _ in range(2 * MB // 256)]
    assert allocator.stats("device").in_use == 256 * len(buffers)
    assert allocator.stats("device").system_calls < 50


@pytest.mark.parametrize("sizes", [(32 * MB, 100), (32 * MB, MB), (30 * MB, 7 * MB, 18 * MB)])
def test_rmm_settles_when_sizes_take_turns_at_a_full_cap(cuda, sizes):
    allocator, calls = engine("RMMAllocator", unknown_readers="trust"), []
    for _ in range(10):
        for size in sizes:
            allocator.empty(size)
        calls.append(allocator.stats().system_calls)
    assert calls[2] == calls[-1]


def test_rmm_device_memory_is_from_cuda_malloc(sim):
    assert not sim.flags(rmm().allocate(MB)) & FROM_A_POOL


def test_rmm_fails_as_on_stock_where_only_going_over_its_cap_would_help(cuda):
    allocator = rmm()
    held = [allocator.empty(MB)]
    assert allocator.largest_allocation() == 16 * MB
    with pytest.raises(OutOfMemoryError) as caught:
        allocator.empty(20 * MB)
    assert caught.value.cause == "fragmentation"
    larger = rmm(most=caught.value.fix.split('"')[1])
    held += [larger.empty(MB), larger.empty(20 * MB), allocator.empty(15 * MB)]
    assert allocator.stats("device").driver_reserved == 16 * MB


@pytest.mark.parametrize("most", [4 * MB, 4_000_001])
def test_rmm_gives_what_it_says_that_it_can_and_no_more(cuda, most):
    allocator, dice, live = rmm("2MB", f"{most}B"), random.Random(0), []
    for _ in range(300):
        room = allocator.largest_allocation()
        assert not allocator.is_available(room + 1)
        if room and dice.random() < 0.6:
            live.append(allocator.empty(dice.choice([room, *[1 + dice.randrange(room)] * 3, 1])))
        elif live:
            live.pop(dice.randrange(len(live)))
        allocator._heap.validate()
        assert allocator.stats("device").driver_reserved <= most


@pytest.mark.parametrize(
    "class_name", ["UnboundedAllocator", "RMMAllocator", "StreamOrderedAllocator"]
)
@pytest.mark.parametrize("on_stream", [False, True])
@pytest.mark.parametrize(("size", "counted"), [(100, 256), (700, 768)])
def test_device_blocks_suit_textures(cuda, class_name, on_stream, size, counted):
    allocator, stream = engine(class_name), cuda.stream() if on_stream else None
    allocator.empty(4 * counted, stream=stream)
    cuda.synchronize()
    buffers = [allocator.empty(size, stream=stream) for _ in range(4)]
    assert [buffer.ptr % 512 for buffer in buffers] == [0] * 4
    assert allocator.stats().in_use == 4 * counted


@pytest.mark.parametrize(
    ("class_name", "extra"),
    [
        ("RMMAllocator", {}),
        ("StreamOrderedAllocator", {}),
        ("MemoryManager", {"rdma": True}),
        ("MemoryManager", {"strategy": "preallocated"}),
    ],
)
def test_alignment_costs_the_cap_nothing(cuda, class_name, extra):
    sizes = {"device_memory_initial_size": "3KB", "device_memory_max_size": "3KB"}
    allocator = engine(class_name, **sizes, **extra)
    for size, count in ((3 * KB, 1), (768, 4), (256, 12)):
        buffers = [allocator.empty(size) for _ in range(count)]
        assert allocator.stats("device").in_use == 3 * KB
        del buffers
