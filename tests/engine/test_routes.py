"""NumPy's and PyTorch's allocations, sent to a pool. tests/gpu has those that need kernels."""

import contextlib
import ctypes
import gc
import sys
import threading
import types

import numpy as np
import pytest

import holopool
from holopool._memory import routes
from support.allocators import KB, MB, on_a_new_thread, pool, soon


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
