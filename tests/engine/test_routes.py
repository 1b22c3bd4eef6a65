"""NumPy's and PyTorch's allocations, sent to a pool. tests/gpu has those that run kernels."""

import asyncio
import contextlib
import ctypes
import gc
import mmap
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest

import holopool
from holopool import _core
from holopool._libraries.torch import memory as routes
from support.allocators import KB, MB, manager, on_a_new_thread, pool, soon
from support.processes import UNDER_ADDRESS_SANITIZER


def test_numpy_allocates_from_the_pool_on_this_thread_only():
    allocator = pool("8MB", backend="host")
    with allocator.use_for_numpy():
        np.ones(MB, "uint8")
        zeros, grown = np.zeros(MB, "uint8"), np.arange(4)
        grown.resize(1000, refcheck=False)
        before = allocator.stats().allocations
        on_a_new_thread(lambda: np.ones(KB))
        assert allocator.stats().allocations == before
        with pytest.raises(MemoryError):
            np.empty(9 * MB, "uint8")
    outside = np.ones(KB)
    assert allocator.stats().requested == MB + 8000
    del allocator
    gc.collect()
    assert (zeros.sum(), grown[:5].tolist(), outside.sum()) == (0, [0, 1, 2, 3, 0], KB)


def entry_points(path, allocate_name, free_name):
    """With the signatures in the documentation of torch.cuda.memory.CUDAPluggableAllocator."""
    library, size, pointer = ctypes.CDLL(path), ctypes.c_ssize_t, ctypes.c_void_p
    allocate = ctypes.CFUNCTYPE(pointer, size, ctypes.c_int, pointer)((allocate_name, library))
    return allocate, ctypes.CFUNCTYPE(None, pointer, size, ctypes.c_int, pointer)(
        (free_name, library)
    )


def test_the_pytorch_entry_points(cuda, caplog):
    allocate, free = entry_points(*routes.TORCH_ENTRY_POINTS)
    allocator, side, writer = pool("2MB"), cuda.stream(blocking=False), cuda.stream(blocking=False)

    with routes.torch_entry_points_serve(allocator._heap):
        address = allocate(2 * MB, 0, side.ptr)
        assert allocator.stats().in_use == 2 * MB
        assert allocate(MB, 0, side.ptr) is None
        assert allocate(MB, 1, side.ptr) is None
    assert "device_memory_max_size" in caplog.text
    assert allocate(MB, 0, side.ptr) is None

    soon(cuda.stall(side))
    cuda.fill(address, 1, MB, side)
    on_a_new_thread(lambda: free(address, 2 * MB, 0, side.ptr))
    assert cuda.read(allocator.zeros(2 * MB, stream=writer).ptr, 1, writer) == b"\0"


def test_a_long_wait_runs_no_logging_handler_inside_pytorchs_hook(cuda, caplog, capfd):
    (allocate, free), allocator = (
        entry_points(*routes.TORCH_ENTRY_POINTS),
        pool("2MB", wait_timeout=0),
    )
    stream = cuda.stream()
    threading.Timer(0.3, cuda.stall(stream)).start()
    allocator.empty(2 * MB, stream=stream)
    with routes.torch_entry_points_serve(allocator._heap):
        free(allocate(2 * MB, 0, None), 2 * MB, 0, None)
    assert ("stalled stream" in capfd.readouterr().err, caplog.records) == (True, [])


def test_pytorch_shares_host_memory():
    torch = pytest.importorskip("torch")
    allocator = pool(backend="host")
    buffer = allocator.zeros((2, 3), "float32")
    tensor = torch.from_dlpack(buffer)
    assert tensor.data_ptr() == buffer.ptr
    del buffer
    assert holopool.record_stream(tensor, 0)
    del tensor
    assert allocator.stats().in_use == 0


class MemPool:
    """As PyTorch's: it caches its segment, frees it when it dies, and takes one user at a time."""

    def __init__(self, calls):
        (self.allocate, self.free), self.segment, self.lock = calls, None, threading.Lock()

    def __del__(self):
        self.free(self.segment, 2 * MB, 0, None)

    @contextlib.contextmanager
    def use(self, device):
        assert self.lock.acquire(blocking=False), "already recording to this pool"
        self.segment = self.segment or self.allocate(2 * MB, device, None)
        yield
        self.lock.release()


@pytest.fixture
def torch_without_kernels(monkeypatch):
    def pluggable(*names):
        return types.SimpleNamespace(allocator=lambda: entry_points(*names))

    cuda = types.SimpleNamespace(
        is_available=lambda: True,
        device=contextlib.nullcontext,
        memory=types.SimpleNamespace(CUDAPluggableAllocator=pluggable),
        MemPool=MemPool,
        use_mem_pool=MemPool.use,
    )
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))


def test_pytorchs_pools_outlive_a_tick(cuda, torch_without_kernels):
    def tick(meanwhile=lambda: None):
        with allocator.use_for_torch():
            meanwhile()

    allocator = pool()
    for _ in range(100):
        on_a_new_thread(tick)  # Holoscan too discards a thread's Python data after each tick
    assert (allocator.stats().allocations, allocator.stats().frees) == (1, 0)
    for _ in range(10):
        tick(lambda: on_a_new_thread(tick))
    assert (allocator.stats().allocations, allocator.stats().frees) == (2, 0)


def test_pytorch_gets_a_request_outside_the_route_at_which_to_free_its_tensors(
    cuda, torch_without_kernels
):
    allocator, requests = pool(), []
    sys.modules["torch"].empty = lambda *_, device: requests.append(dict(routes._torch_routes))
    with allocator.use_for_torch():
        assert requests == []
    assert requests == [{}]


def take_turns(*tasks):
    async def all_at_once():
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(all_at_once())


def test_two_tasks_cannot_route_pytorch_to_two_pools_at_once(cuda, torch_without_kernels):
    async def use(allocator):
        with allocator.use_for_torch():
            await asyncio.sleep(0)

    first, second = take_turns(use(pool()), use(pool()))
    assert (first, routes._torch_routes) == (None, {})
    assert "another asyncio task" in str(second)


def test_one_route_for_cupy_may_be_entered_twice(cuda, cupy):
    route = (allocator := pool()).use_for_cupy()
    with route:
        with route:
            cupy.empty(MB, "uint8")
        cupy.empty(MB, "uint8")
    cupy.empty(MB, "uint8")
    assert allocator.stats().allocations == 2


def test_each_task_has_its_own_route_for_cupy(cuda, cupy):
    async def allocate(allocator, size):
        with allocator.use_for_cupy() if allocator else contextlib.nullcontext():
            arrays = []
            for _ in range(3):
                arrays.append(cupy.empty(size, "uint8"))
                await asyncio.sleep(0)
            return arrays

    pools = [pool(), pool()]
    arrays = take_turns(allocate(pools[0], MB), allocate(None, 3 * MB), allocate(pools[1], 2 * MB))
    assert [each.stats().in_use for each in pools] == [3 * MB, 6 * MB]
    assert [len(each) for each in arrays] == [3] * 3
    cupy.empty(MB, "uint8")
    assert [each.stats().allocations for each in pools] == [3, 3]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def test_numpys_zeros_are_lazy_and_right():
    allocator = pool("2GB", backend="host")
    with allocator.use_for_numpy():
        for size in (1024 * MB, 1024 * MB, 5 * MB, 5 * MB):  # each is new, and then reused
            before, zeros = resident_bytes(), np.zeros(size, "uint8")
            # A memory tool has to see the zeros written.
            assert resident_bytes() - before < 16 * MB or UNDER_ADDRESS_SANITIZER
            assert not zeros[:: size // 4 - 1].any()
            zeros[:: size // 4 - 1] = 1
            del zeros
    assert allocator.stats().allocations == 4


def test_an_array_that_grows_is_seldom_copied():
    allocator = pool("64MB", backend="host")
    with allocator.use_for_numpy():
        array = np.zeros(0, "int64")
        for step in range(10_000):
            array.resize(100 * (step + 1), refcheck=False)
            array[-1] = step
    assert array[99::100].tolist() == list(range(10_000))
    assert 0 < allocator.stats().allocations < 60


def test_a_numpy_route_ends_with_its_block():
    def inside(allocator):
        with allocator.use_for_numpy():
            yield

    async def later():
        np.ones(MB)

    async def start_a_task_inside():
        with pools[0].use_for_numpy():
            task = asyncio.create_task(later())
        await task

    pools = [pool(backend="host"), pool(backend="host")]
    first, second = map(inside, pools)
    next(first), next(second), first.close(), np.ones(MB), second.close(), np.ones(MB)
    asyncio.run(start_a_task_inside())
    assert [each.stats().allocations for each in pools] == [0, 1]
    assert np._core.multiarray.get_handler_name() == "default_allocator"


@pytest.mark.parametrize("run", [lambda work: work(), on_a_new_thread])
def test_callbacks_and_logging_wait_until_numpys_allocator_has_returned(run, caplog):
    def work():
        with allocator.use_for_numpy():
            arrays.extend(map(np.empty, [950 * KB], ["uint8"]))  # no Python code runs in between
            with pytest.raises(MemoryError):
                np.empty(MB, "uint8")

    arrays, seen = [], []
    allocator = manager("system", "1MB", backend="host")
    allocator.add_pressure_callback(lambda *_: seen.append(len(arrays)))
    run(work)
    assert (seen, "over the cap" in caplog.text) == ([1], True)


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/jobs/mine", "jobs", ("memory.max", "memory.current", "inactive_file")),
        ("0::/", "", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:cpu,memory:/not/seen",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_memory_facts_respect_a_containers_limit(tmp_path, line, folder, names):
    files = {"proc/self/cgroup": line, "proc/meminfo": "MemAvailable: 99999999 kB"}
    figures = {names[0]: 1024 * MB, names[1]: 300 * MB, "memory.stat": f"{names[2]} {100 * MB}"}
    files |= {f"sys/fs/cgroup/{folder}/{name}": text for name, text in figures.items()}
    files.setdefault("sys/fs/cgroup/jobs/mine/memory.max", "max")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert _core.system_memory(str(tmp_path)) == (824 * MB, 1024 * MB)
