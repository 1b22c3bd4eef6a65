"""Each of CuPy's and NumPy's documented memory settings, used in a tick as an app would.

It must pass under `python` and in every mode of holopool. Arguments: the names of functions below,
or none for all those that need no variable in the environment.
"""

import gc
import os
import re
import sys
import tracemalloc
from pathlib import Path

import cupy  # before Holoscan, and so before holopool
import cupyx
import numpy as np
import pytest

import simulator
from support.stock import run, stage

from holoscan.conditions import CountCondition

MB = 2**20
sim, pool = simulator.load(), cupy.get_default_memory_pool()
OutOfMemoryError = cupy.cuda.memory.OutOfMemoryError
cupy.empty(8 * MB, "uint8")  # which stays in the cache


def array(size):
    return cupy.empty(size, "uint8")


def device_in_use():
    available, total = cupy.cuda.runtime.memGetInfo()
    return total - available


def figures_and_free_all_blocks():
    pool.free_all_blocks()
    before, kept = device_in_use(), array(4 * MB)
    assert (pool.used_bytes(), pool.total_bytes() - pool.free_bytes()) == (4 * MB, 4 * MB)
    del kept
    assert (pool.used_bytes(), pool.free_bytes()) == (0, pool.total_bytes())
    pool.free_all_blocks(stream=cupy.cuda.Stream.null)
    assert (pool.total_bytes(), pool.n_free_blocks()) == (0, 0)
    assert "--sanitize" in os.environ.get("HOLOPOOL_MODE", "") or device_in_use() <= before


def check_a_limit_of(limit):
    assert pool.get_limit() == limit
    kept = array(limit // 2)
    with pytest.raises(OutOfMemoryError, match=f"limit set to: {limit:,}"):
        array(limit // 2 + 512)
    del kept
    gc.disable()
    for size in (limit // 4, limit // 2, limit, limit):  # the cache and garbage both make way
        cycle = [array(size)]
        cycle.append(cycle)
        del cycle
        assert pool.total_bytes() <= limit
    gc.enable(), gc.collect()


def limit_in_bytes():
    array(MB), pool.free_all_blocks()
    pool.set_limit(size=8 * MB)
    check_a_limit_of(8 * MB)
    pool.set_limit(0)
    array(16 * MB)


def limit_as_a_fraction():
    pool.free_all_blocks()
    pool.set_limit(fraction=2**-13)  # of the simulator's 64 GB
    check_a_limit_of(8 * MB)
    pool.set_limit()


def limit_on_one_device():
    with cupy.cuda.Device(1):
        pool.set_limit(size=MB)
    array(2 * MB)
    with cupy.cuda.Device(1), pytest.raises(OutOfMemoryError):
        array(2 * MB)


def limit_from_the_environment():
    check_a_limit_of(8 * MB)


def allocators_of_the_apps_own():
    earlier, own = cupy.cuda.get_allocator(), cupy.cuda.MemoryPool()
    cupy.cuda.set_allocator(own.malloc)
    assert cupy.cuda.get_allocator() == own.malloc and cupy.cuda.get_allocator().__self__ is own
    assert array(MB).nbytes == own.total_bytes()
    cupy.cuda.set_allocator(None)
    assert type(array(MB).data.mem) is cupy.cuda.Memory
    cupy.cuda.set_allocator(cupy.cuda.MemoryPool(cupy.cuda.malloc_managed).malloc)
    assert array(MB).data.mem.identity == "ManagedMemory"
    cupy.cuda.set_allocator(cupy.cuda.malloc_async)
    assert type(array(MB).data.mem) is cupy.cuda.MemoryAsync
    cupy.cuda.set_allocator(earlier)
    with cupy.cuda.using_allocator(own.malloc):
        kept = array(2 * MB)
    assert own.used_bytes() == kept.nbytes
    assert cupy.cuda.get_allocator() == earlier


def sizes_and_errors_of_cupy():
    assert array(0).data.ptr == 0
    assert [array(size).data.ptr % 512 for size in (1, 513, MB + 1)] == [0, 0, 0]
    with pytest.raises(OutOfMemoryError):
        array(2**50)
    assert issubclass(OutOfMemoryError, MemoryError)


def per_thread_default_stream():
    assert cupy.cuda.get_current_stream().ptr == cupy.cuda.Stream.ptds.ptr
    assert int(cupy.ones(1000, "uint8").sum()) == 1000


def pinned_memory():
    pinned_pool, kept = cupy.get_default_pinned_memory_pool(), cupyx.zeros_pinned(MB, "uint8")
    kept += 3
    assert cupy.cuda.pinned_memory.is_memory_pinned(kept.ctypes.data)
    assert int(cupy.asarray(kept)[-1]) == 3
    del kept
    pinned_pool.free_all_blocks()
    sizes = []

    def own(size):
        sizes.append(size)
        return pinned_pool.malloc(size)

    cupy.cuda.set_pinned_memory_allocator(own)
    cupyx.empty_pinned(5000, "uint8")
    assert sizes == [5000]
    cupy.cuda.set_pinned_memory_allocator(None)
    assert type(cupy.cuda.alloc_pinned_memory(5000).mem) is cupy.cuda.PinnedMemory


def asks_for_huge_pages(size):
    made = np.empty(size, "uint8")
    address = made.ctypes.data + size // 2
    for start, end, flags in re.findall(
        r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    ):
        if int(start, 16) <= address < int(end, 16):
            return made, "hg" in flags.split()
    raise LookupError(address)


def huge_pages_by_the_function():
    """Each array is larger than any before it, and so has new pages."""
    set_it = (sys.modules.get("numpy._core") or np.core).multiarray._set_madvise_hugepage
    earlier = set_it(False)
    kept, asks = asks_for_huge_pages(40 * MB)
    set_it(True)
    is_offered = Path("/sys/kernel/mm/transparent_hugepage").exists()
    assert (asks, asks_for_huge_pages(50 * MB)[1]) == (False, is_offered), kept.size
    set_it(earlier)


def huge_pages_from_the_environment():
    assert not asks_for_huge_pages(40 * MB)[1]


def tracemalloc_and_the_handlers_name():
    tracemalloc.start()
    kept = [np.empty(size, "uint8") for size in (4096, MB)]
    of_numpy = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    traces = tracemalloc.take_snapshot().filter_traces(of_numpy).traces
    tracemalloc.stop()
    assert sorted(each.size for each in traces) == [4096, MB]
    multiarray = (sys.modules.get("numpy._core") or np.core).multiarray
    assert {multiarray.get_handler_name(each) for each in kept} == {"default_allocator"}


def sizes_and_errors_of_numpy():
    for size in (2000, MB):
        np.full(size, 7, "uint8")
        made = np.zeros(size, "uint8")
        assert not made.any() and made.ctypes.data % 16 == 0
        made += 1
        for new_size in (3 * size, size // 2 + 1):
            made.resize(new_size, refcheck=False)
            assert made.sum() == min(size, new_size)
    with pytest.raises(MemoryError, match="Unable to allocate"):
        np.empty(2**50, "uint8")


WITH_NO_VARIABLE = (
    *(figures_and_free_all_blocks, limit_in_bytes, limit_as_a_fraction, limit_on_one_device),
    *(allocators_of_the_apps_own, sizes_and_errors_of_cupy, pinned_memory),
    *(huge_pages_by_the_function, tracemalloc_and_the_handlers_name, sizes_and_errors_of_numpy),
)


def work():
    for each in [globals()[name] for name in sys.argv[1:]] or WITH_NO_VARIABLE:
        each()
    print("all passed")


run(
    lambda app: app.add_operator(
        stage(app, "op", work, CountCondition(app, 1), inputs=(), sends=False)
    )
)
