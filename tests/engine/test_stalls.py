"""No request blocks the host for another stream while there is room under the cap."""

import gc
import threading
import time

import pytest

from simulator.runtime import STALL_SECONDS
from support.allocators import KB, MB, engine, manager, pool, resource, soon
from support.races import SIZE


def test_a_stalled_branch_does_not_hold_up_another(sim):
    allocator, slow, fast = pool(unknown_readers="trust"), sim.stream(), sim.stream()
    release = sim.stall(slow)
    buffers = [allocator.empty(SIZE, stream=slow) for _ in range(10)]
    del buffers
    sim.take_counts()
    kept = [allocator.zeros(SIZE, stream=fast) for _ in range(50)]
    assert sim.read(kept[-1].ptr, 1, fast) == b"\0"
    assert (sim.take_counts()["cudaStreamWaitEvent"], allocator.stats().waits) == (0, 0)
    release()


@pytest.mark.parametrize("step", [0, KB])
@pytest.mark.parametrize(("memory", "slow"), [("device", "consumer"), ("pinned", "producer")])
def test_a_host_that_runs_ahead_does_not_fill_the_cap(sim, memory, slow, step):
    allocator, streams = (
        manager(memory, "1GB"),
        {"producer": sim.stream(), "consumer": sim.stream()},
    )
    soon(sim.stall(streams[slow]))
    for frame in range(100):
        buffer = allocator.empty(MB - frame * step, stream=streams["producer"], memory=memory)
        buffer.record_stream(streams[slow])
        del buffer
    assert allocator.stats().reserved <= 5 * MB


class Stall:
    """Holds a stream back until the end of `with`. It gives up in time for the test to fail."""

    def __init__(self, cuda):
        gc.collect()  # dropping an earlier test's pool would wait for the device
        self.cuda, self.stream = cuda, cuda.stream()

    def __enter__(self):
        self.release = self.cuda.stall(self.stream)
        self.timer = threading.Timer(STALL_SECONDS, self.release)
        self.timer.start()
        return self.stream

    def __exit__(self, *error):
        outlasted = not self.cuda.runs_dry(self.stream)
        self.timer.cancel()
        self.release()
        assert outlasted or error[0], "something waited for the stalled stream"


@pytest.mark.parametrize("class_name", ["StreamOrderedAllocator", "RMMAllocator", "MemoryManager"])
def test_a_request_with_no_stream_grows_past_a_stalled_one(cuda, class_name):
    sizes = {"device_memory_initial_size": "0B", "device_memory_max_size": "1GB"}
    allocator = engine(class_name, **sizes, wait_timeout=0.1)
    with Stall(cuda):
        for _ in range(40):
            allocator.free(allocator.allocate(5 * MB))
    assert (allocator.stats().waits, allocator.stats("device").peak_reserved) == (0, 200 * MB)


def test_pinned_memory_grows_past_a_stalled_reader(cuda):
    allocator, producer = manager("pinned", "1GB"), cuda.stream()
    with Stall(cuda) as reader:
        for _ in range(20):
            allocator.empty(MB, stream=producer, memory="pinned").record_stream(reader)
    assert (allocator.stats().waits, allocator.stats().peak_reserved) == (0, 20 * MB)


def test_with_no_cap_a_stalled_stream_cannot_take_all_the_memory(sim):
    allocator = engine("UnboundedAllocator", unknown_readers="fence")
    release = sim.stall(sim.stream())
    threading.Timer(0.3, release).start()
    for _ in range(100):
        allocator.free(allocator.allocate(16 * MB))
    assert 256 * MB <= allocator.stats().peak_reserved <= 320 * MB


def _outgrow(allocator, memory, stream):
    for size in (8, 12, 18, 27):
        allocator.empty(size * MB, memory=memory, stream=stream)


def _outlast_the_delay(allocator, memory, stream):
    allocator.empty(8 * MB, memory=memory, stream=stream)
    for _ in range(8):
        time.sleep(0.01)
        allocator.empty(KB, memory=memory, stream=stream)


def _cross_the_pressure_threshold(allocator, memory, stream):
    allocator.empty(40 * MB, memory=memory, stream=stream)
    allocator.memory_pressure_threshold = 0.001
    allocator.empty(2 * MB, memory=memory, stream=stream)


@pytest.mark.parametrize("memory", ["device", "pinned"])
@pytest.mark.parametrize("use", [_outgrow, _outlast_the_delay, _cross_the_pressure_threshold])
def test_giving_memory_back_does_not_make_a_request_wait(cuda, memory, use):
    """cudaFree waits for the whole device."""
    options = {"release_delay": 0.02, "release_threshold": "0B", "unknown_readers": "trust"}
    allocator = manager(memory, "1GB", rdma=True, **options)
    with Stall(cuda):
        use(allocator, memory, None)
        during = allocator.stats()
    assert during.driver_reserved > during.reserved
    allocator.trim()
    assert allocator.stats().driver_reserved == allocator.stats().reserved


def test_a_free_that_waits_for_the_device_does_not_hold_up_other_threads(cuda):
    allocator = engine("UnboundedAllocator")
    thread = threading.Thread(target=allocator.empty(MB).free)
    with Stall(cuda):
        thread.start()
        while not allocator.stats().frees:
            time.sleep(0.001)
        held = allocator.empty(MB)
        assert thread.is_alive()
    thread.join()
    assert allocator.stats().driver_reserved == held.nbytes


def test_rmm_changes_shape_without_waiting_while_its_cap_has_room(cuda):
    allocator = engine("RMMAllocator", device_memory_max_size="512MB", unknown_readers="trust")
    with Stall(cuda):
        for size in (*range(18, 33), 18):
            allocator.empty(size * MB)
    assert allocator.stats("device").waits == 0


def test_rmm_waits_for_its_old_slabs_before_they_would_pass_its_cap(sim):
    allocator, most = engine("RMMAllocator", unknown_readers="trust"), 0
    threading.Timer(0.3, sim.stall(sim.stream())).start()
    for _ in range(10):
        allocator.empty(30 * MB)
        allocator._heap.trim_without_waiting()
        most = max(most, allocator.stats("device").driver_reserved)
    assert allocator.stats().waits > 0
    assert most <= allocator.stats("device").limit


def test_a_wait_for_slabs_to_go_back_is_counted_and_holds_no_lock(cuda):
    allocator = manager("pinned", "32MB", unknown_readers="trust")
    allocator.empty(18 * MB, memory="pinned")
    thread = threading.Thread(target=lambda: allocator.empty(22 * MB, memory="pinned"))
    with Stall(cuda):
        thread.start()
        while not allocator.stats().waits:
            time.sleep(0.001)
        assert allocator.stats().driver_reserved == 18 * MB
    thread.join()
    assert allocator.stats().driver_reserved == 22 * MB


def test_a_block_dropped_in_a_capture_does_not_make_other_waits_longer(cuda):
    allocator, own, capturing = manager("pinned", "1GB"), cuda.stream(False), cuda.stream(False)
    dropped = allocator.empty(KB, stream=capturing)
    with cuda.capture(capturing):
        del dropped
    with Stall(cuda):
        soon(cuda.stall(own))
        for _ in range(6):
            allocator.empty(MB, memory="pinned", stream=own)
    assert allocator.stats("pinned").peak_reserved == 4 * MB


def test_a_long_wait_says_what_it_is_for_and_its_advice_works(cuda, caplog):
    def use(**sizes):
        allocator = engine(device_memory_initial_size="0B", wait_timeout=0.05, **sizes)
        timer = threading.Timer(0.3, cuda.stall(stream))
        timer.start()
        for _ in range(2):
            allocator.free(allocator.allocate(MB))
        timer.join()
        return allocator.stats().waits

    stream = cuda.stream()
    assert use(device_memory_max_size="1MB") == 1
    (record,) = caplog.records
    assert "1 MB is freed, but waits for GPU work" in record.message
    assert "every blocking stream" in record.message
    assert use(**{record.message.split("`")[-2]: "2MB"}) == 0


def test_one_shares_backlog_does_not_hold_up_another(sim):
    allocator = resource("UnboundedAllocator", unknown_readers="fence")
    first, second = allocator.share("first"), allocator.share("second")
    with Stall(sim):
        for address in [first.allocate(64 * MB) for _ in range(5)]:
            first.free(address)
        first.allocate(KB), first.free(first.allocate(MB))
        allocator.trim()  # a second fence, which makes the first overdue
        second.allocate(64 * MB)
    assert allocator.stats().waits == 0


def test_nor_does_a_backlog_that_is_too_long_to_count(sim):
    allocator = resource("UnboundedAllocator", unknown_readers="fence")
    first, second = allocator.share("first"), allocator.share("second")
    many, few = (
        [each.allocate(2 * MB) for _ in range(n)] for each, n in ((first, 200), (second, 4))
    )
    with Stall(sim):
        for share, addresses in ((first, many), (second, few)):
            for address in addresses:
                share.free(address)
        for _ in range(2):  # the second fence makes the first overdue
            first.free(first.allocate(KB)), allocator.trim()
        second.allocate(2 * MB)
    assert allocator.stats().waits == 0
