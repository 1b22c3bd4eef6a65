"""NumPy's arrays, from a heap. native/python/numpy_hook.cpp has the allocator that NumPy calls."""

from collections.abc import Iterator
from contextlib import contextmanager

from holopool import _core
from holopool._supervisor import patches


@contextmanager
def route_to(heap: _core.Heap, smallest: int) -> Iterator[None]:
    """Inside the block, this thread's arrays of at least `smallest` bytes come from the heap."""
    handler = _core.begin_numpy_route(heap, smallest)
    try:
        yield
    finally:
        _core.end_numpy_route(handler)


def serve_in_ticks(heap: _core.Heap) -> None:
    """Changes NumPy's default handler, so a handler that the app sets itself still wins."""
    if patches.NUMPY_DEFAULT_HANDLER.is_allowed:
        _core.serve_numpy_in_ticks(heap)
