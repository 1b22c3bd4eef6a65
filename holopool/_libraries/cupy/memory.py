"""CuPy's arrays, from a heap: inside `use_for_cupy()`, or in the ticks of an unedited app.

Both give CuPy a `_core.CupyAllocator`, which serves a warm request in C++. Every other request
comes to a slow path here, which chooses the heap and then calls `_take`.
"""

import functools
import gc
import os
from collections.abc import Callable
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any

from holopool import _core
from holopool._errors import ConfigError, CudaError, OutOfMemoryError, blank_error
from holopool._supervisor import patches

# CuPy's allocator belongs to the thread, but asyncio's tasks take turns on one thread. This
# variable has the innermost route of the task that is running.
_innermost: ContextVar["CupyRoute | None"] = ContextVar("holopool_cupy_route", default=None)


def _take(allocator: _core.CupyAllocator, heap: _core.Heap, size: int) -> Any:
    """As CuPy's own pool does, collect garbage before giving up, since cycles may hold arrays."""
    # A pool of the app's own may wait for long, so there the collection comes before the wait.
    waits_first = allocator.default_pool_limit is not None
    try:
        return allocator.take(heap, size, waits_first)
    except OutOfMemoryError as error:
        if error.cause != "pending" and not error._can_never_fit:
            gc.collect()
    try:
        return allocator.take(heap, size, True)
    except OutOfMemoryError as error:
        raise _as_cupys_error(error) from None


class _ThreadRoutes:
    """The routes that are open on one thread. In generators they can end in any order."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._outer_allocator = cupy, cupy.cuda.get_allocator()
        self.routes: list[CupyRoute] = []
        self._allocator = _core.CupyAllocator(cupy.cuda, self)
        self._allocator.variable = _innermost
        self._using = cupy.cuda.using_allocator(self._allocator.allocate)
        self._using.__enter__()

    def follow_routes(self) -> None:
        """Point the allocator at the latest route, or restore the thread's earlier allocator."""
        allocator = self._allocator
        if self.routes:
            last = self.routes[-1]
            allocator.heap, allocator.smallest = last.heap, last.smallest
            allocator.route = None if last.serves_every_task else last
        else:
            allocator.heap, allocator.route = None, None
            allocator.slow_path = self._outer_allocator
            self._using.__exit__(None, None, None)

    def __call__(self, size: int) -> Any:
        own = _routes_of_this_task()
        route = next((it for it in self.routes[::-1] if it.serves_every_task or it in own), None)
        if route is None or size < route.smallest:
            return self._outer_allocator(size)
        device = route.heap.device
        if self._cupy.cuda.runtime.getDevice() != device:
            raise ConfigError(
                f"CuPy's current device is not this allocator's, {device}; select it with "
                f"`with cupy.cuda.Device({device})`"
            )
        return _take(self._allocator, route.heap, size) if size else self._outer_allocator(0)


class CupyRoute(ContextDecorator):
    """Inside `with`, CuPy's requests of at least `smallest` bytes go to the heap."""

    def __init__(self, heap: _core.Heap, smallest: int, serves_every_task: bool = False) -> None:
        self.heap, self.smallest, self.serves_every_task = heap, smallest, serves_every_task
        self.depth = 0  # how many times it has been entered and not left
        self.outer: list[CupyRoute] = []  # the routes around it, in its task

    def _recreate_cm(self) -> "CupyRoute":  # as a decorator, each call has a route of its own
        return CupyRoute(self.heap, self.smallest)

    def __enter__(self) -> None:
        import cupy

        allocator = getattr(cupy.cuda.get_allocator(), "__self__", None)
        current = getattr(allocator, "slow_path", None)
        self._thread = current if isinstance(current, _ThreadRoutes) else _ThreadRoutes(cupy)
        if not self.serves_every_task:
            self.outer = [each for each in _routes_of_this_task() if each is not self]
            _innermost.set(self)
        self.depth += 1
        self._thread.routes.append(self)
        self._thread.follow_routes()

    def __exit__(self, *exception: object) -> None:
        self._thread.routes.remove(self)
        self._thread.follow_routes()
        self.depth -= 1
        if not self.serves_every_task and _innermost.get() is self:
            _innermost.set(next(reversed(_routes_of_this_task()), None))


def _routes_of_this_task() -> list[CupyRoute]:
    last = _innermost.get()
    return [each for each in (*last.outer, last) if each.depth] if last else []


def serve_in_ticks(
    current_heap: Callable[[bool], _core.Heap | None], is_freshly_imported: bool
) -> None:
    """Take the place of CuPy's default allocator, so one that the app sets itself still wins.

    `current_heap` is told whether to make the heap if there is none yet. The default pool itself is
    replaced only if CuPy is freshly imported, since otherwise the app may already hold it.
    """
    import cupy

    class DefaultPool(cupy.cuda.MemoryPool):
        def free_all_blocks(self, *arguments: Any, **options: Any) -> None:
            super().free_all_blocks(*arguments, **options)
            if heap := current_heap(False):
                heap.trim(True)

        def set_limit(self, *arguments: Any, **options: Any) -> None:
            super().set_limit(*arguments, **options)
            allocator.tick_with_no_limit = 0

    cupys_pool = cupy.get_default_memory_pool()
    if not patches.CUPY_DEFAULT_POOL.is_allowed or cupy.cuda.get_allocator() != cupys_pool.malloc:
        return
    if is_freshly_imported:
        cupys_pool = DefaultPool()
        patches.CUPY_DEFAULT_POOL.replace(cupy, "get_default_memory_pool", lambda: cupys_pool)

    def from_cupys_pool(size: int) -> Any:
        try:
            return cupys_pool.malloc(size)
        except cupy.cuda.memory.OutOfMemoryError:
            if not (heap := current_heap(False)) or not heap.trim(True):
                raise
        return cupys_pool.malloc(size)

    def slow_path(size: int) -> Any:
        is_ours = size and _core.is_in_a_tick() and not cupys_pool.get_limit()
        if is_ours and (heap := current_heap(True)):
            allocator.heap = heap
            try:
                return _take(allocator, heap, size)
            except OutOfMemoryError as error:
                if error._over_budget:
                    raise
            except CudaError:
                pass
        # If the device is full, CuPy's pool frees what it can, and words the error.
        return from_cupys_pool(size)

    allocator = _core.CupyAllocator(cupy.cuda, slow_path)
    allocator.default_pool_limit = cupys_pool.get_limit
    _core.keep_forever(allocator)
    # A forked child gets a heap of its own.
    os.register_at_fork(after_in_child=lambda: setattr(allocator, "heap", None))
    cupy.cuda.set_allocator(allocator.allocate)


def _as_cupys_error(error: OutOfMemoryError) -> BaseException:
    """An error that an app catches whether it names CuPy's class or ours."""
    both = blank_error(_both_errors(), *error.args)
    vars(both).update(vars(error), _size=error.requested, _total=error.in_use, _limit=error.limit)
    return both


@functools.cache
def _both_errors() -> type[BaseException]:
    import cupy

    bases = (OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError)
    return type("OutOfMemoryError", bases, {"__module__": "holopool"})
