"""CuPy's arrays from one of the app's own pools, inside `use_for_cupy()`.

CuPy gets a `_core.CupyAllocator`, which serves a warm request in C++. Every other request comes to
a slow path here, which chooses the heap and then calls `take`. serving.py does the same for an
unedited app.
"""

import functools
import gc
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any

from holopool import _core
from holopool._errors import ConfigError, OutOfMemoryError, blank_error

# CuPy's allocator belongs to the thread, but asyncio's tasks take turns on one thread. This
# variable has the innermost route of the task that is running.
_innermost: ContextVar["CupyRoute | None"] = ContextVar("holopool_cupy_route", default=None)


def take(allocator: _core.CupyAllocator, heap: _core.Heap, size: int) -> Any:
    """As CuPy's own pool does, collect garbage before giving up, since cycles may hold arrays."""
    # A pool of the app's own may wait for long, so there the collection comes before the wait.
    waits_first = allocator.default_pool_limit is not None
    try:
        return allocator.take(heap, size, waits_first)
    except OutOfMemoryError as error:
        if error.cause != "pending" and not error._can_never_fit:
            gc.collect()
            if waits_first:  # the engine runs no callback while it stands in for CuPy's pool
                heap.give_last_chance(_core.Kind.device)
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
        return take(self._allocator, route.heap, size) if size else self._outer_allocator(0)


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
