"""Counts the device arrays that ticks make, while CuPy's own pool stays in charge of them.

Each allocator that is one of CuPy's pools, or its plain `cudaMalloc`, gets a thin wrapper that
compares equal to it. That includes a pool which the app sets later. native/python/cupy_counting.cpp
has the wrapper, and sees the frees.
"""

import inspect
from collections.abc import Callable
from typing import Any

from holopool import _core
from holopool._supervisor import patches

_Call = Callable[..., Any]


def count_arrays(cupy: Any, default: _Call | None, on_apps_choice: Callable[[], None]) -> None:
    """`default`, if given, takes the place of the default pool's allocator.

    `on_apps_choice` is called whenever the app chooses any other allocator.
    """
    memory, patch = cupy.cuda.memory, patches.CUPY_COUNTING

    def counted(allocator: Any) -> Any:
        if isinstance(allocator, _core.CountingAllocator):
            return allocator
        owner = getattr(allocator, "__self__", None)
        if isinstance(owner, _core.CupyAllocator):
            return allocator
        if owner is cupy.get_default_memory_pool():
            return default or _core.CountingAllocator(allocator)
        on_apps_choice()
        is_cupys = isinstance(owner, memory.MemoryPool) or allocator is memory._malloc
        return _core.CountingAllocator(allocator) if is_cupys else allocator

    def set_for_the_process(call: _Call, /, allocator: Any = None) -> None:
        call(counted(memory._malloc if allocator is None else allocator))

    def set_for_the_thread(call: _Call, allocator: Any, /) -> None:
        call(None if allocator is None else counted(allocator))

    _core.watch_cupy_memory(cupy.cuda)
    memory.set_allocator(counted(memory.get_allocator()))
    for module in (cupy.cuda, memory):
        patch.wrap(module, "set_allocator", set_for_the_process)
    patch.wrap(memory, "_set_thread_local_allocator", set_for_the_thread)


def count_what_was_cached_earlier(cupy: Any) -> None:
    """For a CuPy that was in use before holopool was imported."""
    for device in _core.devices_with_a_context():
        _core.note_cupy_has_cached(device, own_figure(cupy, "total_bytes", device))


def own_figure(cupy: Any, method: str, device: int) -> int:
    """A figure of CuPy's default pool, without what `serving.py` adds to it."""
    with cupy.cuda.Device(device):
        read = inspect.unwrap(getattr(cupy.cuda.MemoryPool, method))
        return int(read(cupy.get_default_memory_pool()))
