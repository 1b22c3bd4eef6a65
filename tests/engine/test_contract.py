"""What all five classes promise, on both back ends. A new class joins with one line."""

import gc
import pickle
import threading

import numpy as np
import pytest

from holopool import ConfigError, InvalidBufferError, OutOfMemoryError
from support.allocators import KB, MB, contents, resource

SIZES = {"device_memory_initial_size": "1MB", "device_memory_max_size": "8MB"}
CLASSES = {
    "StreamOrderedAllocator": SIZES,
    "RMMAllocator": SIZES | {"host_memory_initial_size": "0B", "host_memory_max_size": "1MB"},
    "BlockMemoryPool": {"block_size": "1MB", "num_blocks": 8},
    "UnboundedAllocator": {},
    "MemoryManager": SIZES | {"system_memory_max_size": "8MB"},
}


@pytest.fixture(params=["host", "cuda"])
def backend(request, cuda):
    return request.param


@pytest.fixture(params=CLASSES)
def make(request, backend):
    parameters = CLASSES[request.param] | {"backend": backend}
    if request.param == "BlockMemoryPool":
        parameters["storage_type"] = "device" if backend == "cuda" else "system"
    return lambda **changes: resource(request.param, **parameters | changes)


@pytest.fixture
def pool(make):
    allocator = make()
    yield allocator
    allocator._heap.validate()


def test_nothing_is_reserved_until_first_use(pool):
    assert pool.stats().reserved == 0


def test_a_buffer_describes_itself(pool, backend):
    buffer = pool.empty((3, 5), "float32", label="input")
    assert (buffer.shape, buffer.dtype, buffer.nbytes, buffer.itemsize) == (
        (3, 5),
        "float32",
        60,
        4,
    )
    place = ("device", 0) if backend == "cuda" else ("system", None)
    assert (buffer.memory, buffer.dev_id, buffer.label) == (*place, "input")
    assert buffer.ptr % 256 == 0


def test_live_buffers_do_not_overlap(pool, cuda):
    stream = cuda.stream()
    buffers = [pool.empty(size, stream=stream) for size in (1, 255, 257, 70_000, MB)]
    for value, buffer in enumerate(buffers):
        pool.fill(buffer, value, stream=stream)
    assert [set(contents(pool, buffer)) for buffer in buffers] == [{0}, {1}, {2}, {3}, {4}]


def test_zeros_are_zero_in_used_memory(pool, cuda):
    stream = cuda.stream()
    for _ in range(3):
        buffer = pool.zeros(1000, "int32", stream=stream)
        assert not contents(pool, buffer).any()
        pool.fill(buffer, 255, stream=stream)
        buffer.free()


def test_every_way_of_freeing_is_counted(pool, cuda):
    stream = cuda.stream()
    pool.free(pool.allocate(100))
    pool.free_async(pool.allocate_async(100, stream), stream)
    pool.empty(100).free()
    pool.empty(100)
    with pool.empty(100):
        assert pool.stats().requested == 100
    stats = pool.stats()
    assert (stats.allocations, stats.frees, stats.in_use, stats.failures) == (5, 5, 0, 0)
    assert pickle.loads(pickle.dumps(stats)) == stats
    with pytest.raises(AttributeError):
        stats.in_use = 1


def test_a_warm_pool_makes_no_system_calls(pool, cuda):
    stream, calls = cuda.stream(), []
    for _ in range(2):
        for _ in range(100):
            frames = [pool.empty(size, stream=stream) for size in (MB, 300 * KB, 64)]
            del frames
        calls.append(pool.stats().system_calls)
    assert calls[0] == calls[1]


def test_zero_bytes_is_a_valid_request(pool):
    empty = pool.from_array(np.zeros((0, 3), "float32"))
    assert (empty.shape, empty.nbytes, pool.stats().in_use) == ((0, 3), 0, 0)
    pool.free(pool.allocate(0))


@pytest.mark.parametrize(
    "shape", [-1, 2**63, 1.5, True, None, "12", (2, -1), (2**40, 2**40), (1.0,), (1,) * 33]
)
def test_a_bad_size_changes_nothing(pool, shape):
    with pytest.raises(ConfigError):
        pool.empty(shape)
    with pytest.raises(ConfigError):
        pool.allocate(shape)
    assert pool.stats().allocations == 0


@pytest.mark.parametrize(
    "options",
    [{"dtype": "U3"}, {"dtype": ">f4"}, {"memory": "gpu"}, {"stream": "x"}, {"alignment": 3}],
)
def test_a_bad_option_is_named(pool, options):
    with pytest.raises(ConfigError, match=str(*options.values())):
        pool.empty(4, **options)


def test_bad_frees_change_nothing(pool):
    buffer, address, other = pool.empty(512), pool.allocate(512), pool.allocate(512)
    pool.free(other)
    for wrong in (other, address + 256, buffer.ptr, 4096, -1, None, buffer):
        with pytest.raises(InvalidBufferError):
            pool.free(wrong)
    buffer.free()
    for use in (buffer.free, buffer.view, buffer.__dlpack__, lambda: buffer.ptr):
        with pytest.raises(InvalidBufferError, match="already freed"):
            use()
    assert pool.stats().frees == 2
    pool.free(address)


def test_a_request_that_can_never_fit_fails_at_once(make):
    pool = make(on_exhausted="wait", wait_timeout=1000, unknown_readers="trust")
    pool.empty(MB)
    reserved = pool.stats().reserved
    assert not pool.is_available(2**50)
    with pytest.raises(OutOfMemoryError) as caught:
        pool.empty(2**50)
    assert (caught.value.requested, pool.stats().waits, pool.stats().reserved) == (
        2**50,
        0,
        reserved,
    )
    assert pool.empty(8).nbytes == 8


def test_is_available_is_truthful(pool):
    buffers = []
    while len(buffers) < 20 and pool.is_available(MB):
        buffers.append(pool.empty(MB))
    if pool.stats().limit:
        assert len(buffers) in (8, 9)
        with pytest.raises(OutOfMemoryError):
            pool.empty(MB)
    buffers.pop()
    assert pool.is_available(MB)


def test_a_view_keeps_its_block_and_a_block_its_pool(make, backend):
    pool = make()
    buffer = pool.from_array(np.arange(100, dtype="int16"))
    view = buffer.slice(10, 5)
    buffer.free()
    assert pool.stats().in_use > 0
    del pool, buffer
    gc.collect()
    assert contents(make(), view).tolist() == [10, 11, 12, 13, 14]


def test_threads_do_not_share_blocks(pool, cuda):
    wrong = []

    def work(value):
        stream = cuda.stream()
        for size in range(1000, 1100):
            buffer = pool.empty(size, stream=stream)
            pool.fill(buffer, value, stream=stream)
            wrong.extend(set(contents(pool, buffer)) - {value})
            buffer.free()

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert (wrong, pool.stats().frees) == ([], 400)


def test_host_memory_is_never_passed_off_as_device_memory(make, backend):
    pool = make()
    for kind in {"device", "pinned", "managed", "system"} - set(pool.memory_kinds):
        with pytest.raises(ConfigError, match=f"cannot give {kind} memory"):
            pool.empty(8, memory=kind)
    assert (pool.memory_kinds == ("system",)) == (backend == "host")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"dev_id": 99}, "no such device"),
        ({"dev_id": True}, "whole number"),
        ({"on_exhausted": "block"}, "raise, wait"),
        ({"release_treshold": "1MB"}, "did you mean 'release_threshold'"),
        ({"release_threshold": 1024}, '"1024MB" or "1024B"'),
        ({"wait_timeout": -1}, "seconds"),
        ({"unknown_readers": None}, "fence, pipeline, sync, trust"),
    ],
)
def test_a_bad_parameter_fails_in_the_constructor(make, change, words):
    with pytest.raises(ConfigError, match=words) as caught:
        make(**change)
    assert "'pool'" in str(caught.value)
    assert next(iter(change)) in str(caught.value)


def test_repr_shows_effective_parameters(pool, backend):
    assert f"backend={backend!r}" in repr(pool)
    assert "release_threshold='4MB'" in repr(pool)
