"""CuPy's pinned memory: `cupyx.empty_pinned`, and the buffers in which it stages copies.

It is never under a budget, since CuPy keeps staging buffers for as long as it likes, even past the
end of a run. It is counted through CuPy's two Python classes: `PinnedMemory` is one cudaHostAlloc,
and `PooledPinnedMemory` is one use of that. Under the sanitizer a heap of ours serves it instead.
"""

import gc
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import BuiltinMethodType, MethodType
from typing import Any

from holopool import _core
from holopool._core import Kind
from holopool._errors import CudaError, OutOfMemoryError
from holopool._supervisor import patches

_Call = Callable[..., Any]
# Attributes of CuPy's objects. Each reports the end of what it counts when it is dropped.
_IN_USE, _CACHED = "_holopool_in_use", "_holopool_cached"
_counted = _core.CountedMemory(_core.Counted.cupy_pinned)


def count_pinned_memory(cupy: Any) -> None:
    module = cupy.cuda.pinned_memory
    patches.CUPY_COUNTING.wrap(module.PinnedMemory, "__init__", _take_from_cuda)
    patches.CUPY_COUNTING.wrap(module.PooledPinnedMemory, "__init__", _take_from_a_pool)


def _take_from_cuda(call: _Call, memory: Any, /, *arguments: Any, **options: Any) -> None:
    call(memory, *arguments, **options)
    if memory.ptr:
        vars(memory)[_CACHED] = _counted.count_pinned_cache(memory.size)
        _count_use(memory)  # the app may have no pool


def _take_from_a_pool(call: _Call, pooled: Any, memory: Any, /, *arguments: Any) -> None:
    call(pooled, memory, *arguments)
    if in_use := getattr(memory, "__dict__", {}).pop(_IN_USE, None):
        vars(pooled)[_IN_USE] = in_use
    elif _CACHED in getattr(memory, "__dict__", {}):  # if not, it is another allocator's
        _count_use(pooled)


def _count_use(memory: Any) -> None:
    if _core.is_in_a_tick():
        vars(memory)[_IN_USE] = _counted.count_pinned(memory.ptr, memory.size)


def serve_in_ticks(cupy: Any, current_heap: Callable[[], _core.Heap | None]) -> None:
    """An allocator that the app has set itself stays."""
    module, pool = cupy.cuda.pinned_memory, cupy.get_default_pinned_memory_pool()

    def allocate(size: int) -> Any:
        if not (size and _core.is_in_a_tick() and (heap := current_heap())):
            return pool.malloc(size)
        try:
            address = heap.allocate(size, Kind.pinned)
        except (CudaError, OutOfMemoryError):
            return pool.malloc(size)  # which words the error
        memory = _ServedMemory(address, size)
        finalizer = weakref.finalize(memory, _free, heap, address)
        finalizer.atexit = False  # an exit handler of the app's may still use the array
        return module.PinnedMemoryPointer(memory, 0)

    # CuPy cannot be asked for its allocator, but it holds the pool's method only while that is it.
    if any(type(each) in (MethodType, BuiltinMethodType) for each in gc.get_referrers(pool)):
        module.set_pinned_memory_allocator(allocate)


class _ServedMemory:
    """What a `PinnedMemoryPointer` needs of its memory."""

    def __init__(self, address: int, size: int) -> None:
        self.ptr, self.size = address, size

    def __int__(self) -> int:
        return self.ptr


def _free(heap: _core.Heap, address: int) -> None:
    with suppress(CudaError):  # CUDA is gone, at exit or after a fork
        heap.free(address)
