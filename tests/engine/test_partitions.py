"""In place of CuPy's pool, streams share slabs, and none gets what another may still be using."""

import pytest

from holopool import _core
from holopool._memory.failures import FailureExplainer
from holopool._supervisor.budget import within
from support.allocators import KB, MB, contents, manager, pool, soon
from support.replaying import stand_in_for_cupys_pool


@pytest.fixture
def cap():
    return _core.SharedCap(8 * MB, True)


@pytest.fixture
def take(cupy, cap):
    heap, malloc = stand_in_for_cupys_pool(cap)

    def on(stream, size):
        with cupy.cuda.ExternalStream(stream.ptr):
            return malloc(size)

    yield on
    heap.validate()


class LateReader:
    """Fills a block with sevens, and reads it on a stream that is held up for a moment."""

    def __init__(self, sim, stream, pointer):
        self._sim, self._spare = sim, pool()
        self._copy = self._spare.empty(KB)
        sim.fill(pointer.ptr, 7, KB, stream)
        self._timer = soon(sim.stall(stream))
        sim.copy(self._copy.ptr, pointer.ptr, KB, stream)

    def saw_sevens(self):
        self._timer.join()
        self._sim.synchronize()
        return set(contents(self._spare, self._copy)) == {7}


def test_a_stream_reuses_its_own_block_and_no_other_does(sim, take):
    first, second = sim.stream(False), sim.stream(False)
    address = take(first, KB).ptr
    other = take(second, KB)
    assert 0 < abs(other.ptr - address) < MB
    assert take(first, KB).ptr == address


def test_many_streams_with_temporaries_of_two_sizes_share_one_slab(sim, cap, take):
    for stream in [sim.stream(False) for _ in range(100)]:
        take(stream, KB), take(stream, 2 * KB)
    assert cap.snapshot()["peak_reserved"] <= MB // 2


def test_at_a_full_budget_another_streams_free_space_is_used_once_its_work_is_over(sim, take):
    first, second = sim.stream(False), sim.stream(False)
    survivor, dropped = take(first, 4 * KB), take(first, 60 * KB)  # one slab, under this budget
    rest = take(first, 8 * MB - 64 * KB)
    reader, address = LateReader(sim, first, dropped), dropped.ptr
    del dropped
    taken = take(second, 60 * KB)
    sim.fill(taken.ptr, 9, KB, second)
    assert taken.ptr == address == survivor.ptr + 4 * KB != rest.ptr
    assert reader.saw_sevens()


def test_a_slab_that_two_streams_have_used_is_neithers(sim, cap, take):
    first, second = sim.stream(False), sim.stream(False)
    pointers = take(first, 32 * KB), take(second, 32 * KB)  # one slab, under this budget
    rest = take(first, 8 * MB - 64 * KB)
    reader = LateReader(sim, second, pointers[1])
    del pointers
    taken = take(first, 64 * KB)
    sim.fill(taken.ptr, 9, 64 * KB, first)
    assert reader.saw_sevens()
    assert cap.snapshot()["subheaps"][0]["in_use"] == rest.mem.size + 64 * KB


def test_a_streams_slab_passes_to_another_pool_only_through_a_free(sim, cap, take):
    first, second, info = sim.stream(False), sim.stream(False), manager(rdma=True)._info
    other = _core.Heap(within(cap, info.heap_config, False), FailureExplainer(info))
    reader = LateReader(sim, first, take(first, 8 * MB))
    buffer = other.empty(8 * MB, stream=second)
    sim.fill(buffer.ptr, 9, KB, second)
    assert reader.saw_sevens()
