"""PyTorch's CUDA tensors, from a heap, inside `use_for_torch()`. A route belongs to a thread."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from holopool import _core
from holopool._errors import ConfigError

TORCH_ENTRY_POINTS = (_core.__file__, "holopool_torch_alloc", "holopool_torch_free")
# By thread: the heap of each route that is open for PyTorch, with the asyncio task that opened it.
_torch_routes: dict[int, dict[object, tuple[_core.Heap, object]]] = {}


@contextmanager
def torch_entry_points_serve(heap: _core.Heap) -> Iterator[None]:
    """Point this thread's entry points at the heap. In generators, routes can end in any order."""
    thread, key, task = threading.get_ident(), object(), None
    with suppress(RuntimeError):  # there is no event loop
        task = asyncio.current_task()
    routes = _torch_routes.setdefault(thread, {})
    if any(other is not heap and owner not in (task, None) for other, owner in routes.values()):
        raise ConfigError(
            "another asyncio task is inside another pool's use_for_torch(), and PyTorch has one "
            "route for the whole thread; end that block before the task's next await"
        )
    routes[key] = heap, task
    _core.set_torch_allocator(heap)
    try:
        yield
    finally:
        del routes[key]
        _core.set_torch_allocator(next(reversed(routes.values()))[0] if routes else None)
        if not routes:
            del _torch_routes[thread]


class TorchRoute:
    """PyTorch memory pools, whose segments come from a heap and stay until this is dropped."""

    def __init__(self, heap: _core.Heap) -> None:
        try:
            import torch
        except ImportError:
            raise ConfigError("use_for_torch() needs PyTorch; install torch 2.7 or later") from None
        if not torch.cuda.is_available() or not hasattr(torch.cuda, "use_mem_pool"):
            raise ConfigError(
                "use_for_torch() needs a CUDA build of PyTorch 2.7 or later, and a GPU"
            )
        allocator = torch.cuda.memory.CUDAPluggableAllocator(*TORCH_ENTRY_POINTS)
        _core.keep_forever(allocator)  # tensors may outlive the route, and are freed through it
        _core.keep_forever(heap)
        self._heap, self._torch = heap, torch
        self._allocator = allocator.allocator()
        # PyTorch lets only one thread at a time fill a pool, and frees a pool's segments with it.
        # So each use borrows one. Thread-local data would not do: Holoscan drops it every tick.
        self._idle_pools: defaultdict[int | None, list[Any]] = defaultdict(list)

    @contextmanager
    def use(self) -> Iterator[None]:
        cuda, device = self._torch.cuda, self._heap.device
        idle = self._idle_pools[device]
        try:
            pool = idle.pop()
        except IndexError:
            with cuda.device(device):
                pool = cuda.MemPool(self._allocator)
        try:
            with torch_entry_points_serve(self._heap), cuda.use_mem_pool(pool, device):
                yield
        finally:
            idle.append(pool)
        # Inside use_mem_pool, PyTorch puts off freeing the tensors that had record_stream. It
        # catches up only at a request outside any such block, which an app may never make.
        with suppress(Exception):  # a failure of this request must not be the app's
            self._torch.empty(1, device=f"cuda:{device}")
