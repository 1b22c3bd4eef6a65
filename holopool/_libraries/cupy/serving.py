"""Stands in for CuPy's default pool in ticks, under a budget or the sanitizer.

The app still talks to CuPy's pool: it sets a limit there, reads its figures and empties it. So
those methods take our heap into account too. What cannot work is said once, when the app tries it.
"""

import gc
import os
from collections.abc import Callable
from typing import Any

from holopool import _core
from holopool._errors import CudaError, OutOfMemoryError
from holopool._libraries.cupy.routes import take
from holopool._supervisor import patches
from holopool._supervisor.supervisor import supervisor

_Call = Callable[..., Any]
_ROUNDING = 512  # of each request, in CuPy's pool


class DefaultPoolStandIn:
    def __init__(self, cupy: Any, current_heap: Callable[[bool], _core.Heap | None]) -> None:
        """`current_heap` is told whether to make the heap if there is none yet."""
        self._cupy, self._current_heap = cupy, current_heap
        self._pool = cupy.get_default_memory_pool()
        self._cupys_malloc = _core.CountingAllocator(self._pool.malloc)
        self._cupys_total = self._pool.total_bytes  # bound now, so that it stays CuPy's own
        self.allocator = _core.CupyAllocator(cupy.cuda, self._slow_path)
        self.allocator.default_pool_limit = self._pool.get_limit

    def install(self) -> _Call:
        """Returns the allocator to use wherever the default pool's would be."""
        cuda, patch = self._cupy.cuda, patches.CUPY_DEFAULT_POOL
        _core.keep_forever(self.allocator)
        # A forked child gets a heap of its own.
        os.register_at_fork(after_in_child=lambda: setattr(self.allocator, "heap", None))
        patch.wrap(cuda.MemoryPool, "free_all_blocks", self._free_all_blocks)
        patch.wrap(cuda.MemoryPool, "set_limit", self._set_limit)
        patch.wrap(cuda.MemoryPool, "used_bytes", self._adding(lambda used, total: used))
        patch.wrap(cuda.MemoryPool, "total_bytes", self._adding(lambda used, total: total))
        patch.wrap(cuda.MemoryPool, "free_bytes", self._adding(lambda used, total: total - used))
        patch.wrap(cuda.MemoryPool, "n_free_blocks", self._adding(lambda used, total: 0))
        patch.wrap(cuda.MemoryHook, "__enter__", _enter_hook)
        return self.allocator.allocate

    def _slow_path(self, size: int) -> Any:
        heap = self._current_heap(True) if size and _core.is_in_a_tick() else None
        limit = self._pool.get_limit() if size and self._current_heap(False) else 0
        if limit:
            self._make_room_under(limit, size)
        pointer = self._from_our_heap(heap, size) if heap else None
        pointer = self._from_cupys_pool(size) if pointer is None else pointer
        if limit and self._our_bytes()[1] + self._cupys_total() > limit:
            self._trim()
        return pointer

    def _from_our_heap(self, heap: _core.Heap, size: int) -> Any:
        """None if the device is full. CuPy's pool then frees what it can, and words the error."""
        self.allocator.heap = heap
        try:
            return take(self.allocator, heap, size)
        except OutOfMemoryError as error:
            if error._over_budget:
                raise
        except CudaError:
            pass
        return None

    def _from_cupys_pool(self, size: int) -> Any:
        try:
            return self._cupys_malloc(size)
        except self._cupy.cuda.memory.OutOfMemoryError:
            if not self._trim():
                raise
        return self._cupys_malloc(size)

    def _make_room_under(self, limit: int, size: int) -> None:
        """At its limit CuPy's pool frees its cache, then collects garbage, and then gives up."""
        rounded = -(-size // _ROUNDING) * _ROUNDING
        for step in (lambda: None, gc.collect):
            if self._our_bytes()[0] + self._cupys_total() + rounded <= limit:
                return
            step()
            self._pool.free_all_blocks()
        if (taken := self._our_bytes()[0] + self._cupys_total()) + rounded > limit:
            raise self._cupy.cuda.memory.OutOfMemoryError(rounded, taken, limit)

    def _our_bytes(self) -> tuple[int, int]:
        """In use and reserved, on the current device."""
        heap = self._current_heap(False)
        used, total = heap.use_of_device(self._cupy.cuda.runtime.getDevice()) if heap else (0, 0)
        return used, total

    def _trim(self) -> int:
        heap = self._current_heap(False)
        return heap.trim(True) if heap else 0

    def _free_all_blocks(self, call: _Call, pool: Any, /, *arguments: Any, **options: Any) -> None:
        call(pool, *arguments, **options)
        if pool is self._pool:
            self._trim()

    def _set_limit(self, call: _Call, pool: Any, /, *arguments: Any, **options: Any) -> None:
        call(pool, *arguments, **options)
        self.allocator.tick_with_no_limit = 0

    def _adding(self, our_part: Callable[[int, int], int]) -> _Call:
        def read(call: _Call, pool: Any) -> Any:
            if pool is not self._pool or not self._current_heap(False):
                return call(pool)
            _say_that_cupys_tools_miss_our_arrays()
            return call(pool) + our_part(*self._our_bytes())

        return read


def _enter_hook(call: _Call, hook: Any) -> Any:
    if _core.is_in_a_tick():  # a hook sees only the thread that entered it
        _say_that_cupys_tools_miss_our_arrays()
    return call(hook)


def _say_that_cupys_tools_miss_our_arrays() -> None:
    supervisor.say_once(
        f"under {supervisor.options.why_libraries_are_served}, CuPy's own pool does not serve the "
        "arrays that ticks make, so a MemoryHook and n_free_blocks() cannot see them. The figures "
        "of used_bytes() and the like include them, and may differ from a plain run's"
    )
