"""CuPy's allocations, sent to a heap: inside `use_for_cupy()`, or in an unedited app's ticks."""

import functools
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from holopool import _core
from holopool._errors import ConfigError, CudaError, OutOfMemoryError, restore_error

_Allocate = Callable[[int], Any]


class _Routes(threading.local):
    """Blocks in generators end in any order, so a route leaves this list from any place in it."""

    def __init__(self) -> None:
        self.open: list[_Allocate] = []
        self.outside: _Allocate | None = None
        self.scope: Any = None


_routes = _Routes()


@contextmanager
def route_cupy(heap: _core.Heap, smallest: int) -> Iterator[None]:
    import cupy

    def allocate(size: int) -> Any:
        if size < smallest:
            return outside(size)
        device = heap.device
        if cupy.cuda.runtime.getDevice() != device:
            raise ConfigError(
                f"CuPy's current device is not this allocator's, {device}; select it with "
                f"`with cupy.cuda.Device({device})`"
            )
        with _take(heap, size, cupy.cuda.get_current_stream()) as buffer:
            memory = cupy.cuda.UnownedMemory(buffer.ptr, size, buffer._export(True), device)
        return cupy.cuda.MemoryPointer(memory, 0)

    current, routes = cupy.cuda.get_allocator(), _routes.open
    if not routes:
        _routes.outside = current
        _routes.scope = cupy.cuda.using_allocator(lambda size: routes[-1](size))
        _routes.scope.__enter__()
    outside, scope = _routes.outside or current, _routes.scope
    routes.append(allocate)
    try:
        yield
    finally:
        routes.remove(allocate)
        if not routes:
            scope.__exit__(None, None, None)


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


def serve_cupy_in_ticks(current_heap: Callable[[], _core.Heap | None]) -> None:
    """Takes the place of CuPy's default allocator, and so gives way to any that the app sets."""
    import cupy

    own = cupy.get_default_memory_pool()

    def from_cupy(size: int) -> Any:
        try:
            return own.malloc(size)
        except cupy.cuda.memory.OutOfMemoryError:
            if not (heap := current_heap()) or not heap.trim(True):
                raise
        return own.malloc(size)

    def allocate(size: int) -> Any:
        if not size or not _core.is_in_a_tick() or own.get_limit() or not (heap := current_heap()):
            return from_cupy(size)
        # If the device is full, CuPy's pool frees what it can, and words the error.
        with suppress(OutOfMemoryError, CudaError):
            if lent := _core.lend_to_cupy(heap, size, cupy.cuda.get_current_stream().ptr):
                memory = cupy.cuda.UnownedMemory(lent.ptr, size, lent, lent.device)
                return cupy.cuda.MemoryPointer(memory, 0)
            return during_a_capture(size)
        gc.collect()
        return from_cupy(size)

    def during_a_capture(size: int) -> Any:
        """We served the warm-up, so CuPy's pool is cold. Its cudaMalloc must not be refused."""
        relaxed = _core.RelaxedCapture()
        try:
            return own.malloc(size)
        finally:
            relaxed.leave()

    if cupy.cuda.get_allocator() == own.malloc:
        cupy.cuda.set_allocator(allocate)


def _as_cupys(error: OutOfMemoryError) -> BaseException:
    both = restore_error(_both_errors(), *error.args)
    vars(both).update(vars(error), _size=error.requested, _total=error.in_use, _limit=error.limit)
    return both


@functools.cache
def _both_errors() -> type[BaseException]:
    import cupy

    bases = (OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError)
    return type("OutOfMemoryError", bases, {"__module__": "holopool"})
