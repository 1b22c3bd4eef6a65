"""CuPy's allocations, sent to a heap: inside `use_for_cupy()`, or in an unedited app's ticks."""

import functools
import gc
import os
from collections.abc import Callable
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any

from holopool import _core
from holopool._errors import ConfigError, CudaError, OutOfMemoryError, restore_error

# CuPy's allocator belongs to the thread, where asyncio's tasks take turns. This says whose it is.
_innermost: ContextVar["CupyRoute | None"] = ContextVar("holopool_cupy_route", default=None)


class _Scope:
    """CuPy's allocator for a thread. In generators, its routes can end in any order."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._outside = cupy, cupy.cuda.get_allocator()
        self.routes: list[CupyRoute] = []
        self._fast = _core.FastAllocator(cupy.cuda, self)
        self._fast.variable = _innermost
        self._using = cupy.cuda.using_allocator(self._fast.allocate)
        self._using.__enter__()

    def follow_routes(self) -> None:
        if self.routes:
            last = self.routes[-1]
            self._fast.heap, self._fast.smallest = last.heap, last.smallest
            self._fast.route = None if last.serves_every_task else last
        else:
            self._fast.heap, self._fast.route, self._fast.slow = None, None, self._outside
            self._using.__exit__(None, None, None)

    def __call__(self, size: int) -> Any:
        cuda, own = self._cupy.cuda, _routes_of_this_task()
        route = next((it for it in self.routes[::-1] if it.serves_every_task or it in own), None)
        if route is None or size < route.smallest:
            return self._outside(size)
        device = route.heap.device
        if cuda.runtime.getDevice() != device:
            raise ConfigError(
                f"CuPy's current device is not this allocator's, {device}; select it with "
                f"`with cupy.cuda.Device({device})`"
            )
        with _take(route.heap, size, cuda.get_current_stream()) as buffer:
            memory = cuda.UnownedMemory(buffer.ptr, size, buffer._export(True), device)
        return cuda.MemoryPointer(memory, 0)


class CupyRoute(ContextDecorator):
    def __init__(self, heap: _core.Heap, smallest: int, serves_every_task: bool = False) -> None:
        self.heap, self.smallest, self.serves_every_task = heap, smallest, serves_every_task
        self.depth = 0  # how many times it has been entered and not left
        self.outer: list[CupyRoute] = []  # of its task

    def _recreate_cm(self) -> "CupyRoute":  # as a decorator, each call has a route of its own
        return CupyRoute(self.heap, self.smallest)

    def __enter__(self) -> None:
        import cupy

        current = getattr(getattr(cupy.cuda.get_allocator(), "__self__", None), "slow", None)
        self._scope = current if isinstance(current, _Scope) else _Scope(cupy)
        if not self.serves_every_task:
            self.outer = [each for each in _routes_of_this_task() if each is not self]
            _innermost.set(self)
        self.depth += 1
        self._scope.routes.append(self)
        self._scope.follow_routes()

    def __exit__(self, *exception: object) -> None:
        self._scope.routes.remove(self)
        self._scope.follow_routes()
        self.depth -= 1
        if not self.serves_every_task and _innermost.get() is self:
            _innermost.set(next(reversed(_routes_of_this_task()), None))


def _routes_of_this_task() -> list[CupyRoute]:
    last = _innermost.get()
    return [each for each in (*last.outer, last) if each.depth] if last else []


def _take(heap: _core.Heap, size: int, stream: Any) -> Any:
    try:
        return heap.empty_at_once(size, "uint8", stream=stream, memory="device")
    except OutOfMemoryError as error:
        if error.cause != "pending" and not error._hopeless:
            gc.collect()
    try:
        return heap.empty(size, stream=stream, memory="device")
    except OutOfMemoryError as error:
        raise _as_cupys(error) from None


def serve_cupy_in_ticks(current_heap: Callable[[bool], _core.Heap | None], is_unused: bool) -> None:
    """Takes the place of CuPy's default allocator, and so gives way to any that the app sets.

    `current_heap` is told whether to make the heap. `is_unused`: CuPy has only just been imported.
    """
    import cupy

    class DefaultPool(cupy.cuda.MemoryPool):
        def free_all_blocks(self, *arguments: Any, **options: Any) -> None:
            super().free_all_blocks(*arguments, **options)
            if heap := current_heap(False):
                heap.trim(True)

        def set_limit(self, *arguments: Any, **options: Any) -> None:
            super().set_limit(*arguments, **options)
            fast.no_limit_in = 0

    own = cupy.get_default_memory_pool()
    if cupy.cuda.get_allocator() != own.malloc:
        return
    if is_unused:
        own = DefaultPool()
        cupy.get_default_memory_pool = lambda: own

    def from_cupy(size: int) -> Any:
        try:
            return own.malloc(size)
        except cupy.cuda.memory.OutOfMemoryError:
            if not (heap := current_heap(False)) or not heap.trim(True):
                raise
        return own.malloc(size)

    def allocate(size: int) -> Any:
        if (
            not size
            or not _core.is_in_a_tick()
            or own.get_limit()
            or not (heap := current_heap(True))
        ):
            return from_cupy(size)
        fast.heap = heap
        for is_last_try in (False, True):
            try:
                return from_ours(heap, size)
            except (OutOfMemoryError, CudaError) as error:
                over_budget = isinstance(error, OutOfMemoryError) and error._over_budget
                if over_budget and is_last_try:
                    raise _as_cupys(error) from None
            gc.collect()
            if not over_budget:
                break
        # If the device is full, CuPy's pool frees what it can, and words the error.
        return from_cupy(size)

    def from_ours(heap: _core.Heap, size: int) -> Any:
        lent = _core.lend_to_cupy(heap, size, cupy.cuda.get_current_stream().ptr)
        memory = cupy.cuda.UnownedMemory(lent.ptr, size, lent, lent.device)
        return cupy.cuda.MemoryPointer(memory, 0)

    fast = _core.FastAllocator(cupy.cuda, allocate)
    fast.limit = own.get_limit
    _core.keep_forever(fast)
    os.register_at_fork(after_in_child=lambda: setattr(fast, "heap", None))  # it gets its own
    cupy.cuda.set_allocator(fast.allocate)


def _as_cupys(error: Any) -> BaseException:
    both = restore_error(_both_errors(), *error.args)
    vars(both).update(vars(error), _size=error.requested, _total=error.in_use, _limit=error.limit)
    return both


@functools.cache
def _both_errors() -> type[BaseException]:
    import cupy

    bases = (OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError)
    return type("OutOfMemoryError", bases, {"__module__": "holopool"})
