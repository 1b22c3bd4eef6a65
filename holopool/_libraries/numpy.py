"""NumPy's arrays, from a heap. native/python/numpy_hook.cpp has the allocator that NumPy calls."""

import functools
import sys
from collections.abc import Callable, Iterator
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


def serve_in_ticks(heap: _core.Heap, smallest: int) -> None:
    """Serves arrays of at least `smallest` bytes, and counts the others from 1 KB.

    It changes NumPy's default handler, so a handler that the app sets itself still wins.
    """
    if patches.NUMPY_DEFAULT_HANDLER.is_allowed:
        _core.serve_numpy_in_ticks(heap, smallest)
        _follow_the_huge_page_setting()


@functools.cache
def _follow_the_huge_page_setting() -> None:
    """NumPy has read NUMPY_MADVISE_HUGEPAGE by now, and the app may change the setting later."""
    package = sys.modules.get("numpy._core") or sys.modules["numpy.core"]  # its name in NumPy 1
    module = package.multiarray

    def set_it(call: Callable[..., bool], /, *arguments: object) -> bool:
        earlier = call(*arguments)
        _core.set_numpy_huge_pages(module._get_madvise_hugepage())
        return earlier

    patches.NUMPY_DEFAULT_HANDLER.wrap(module, "_set_madvise_hugepage", set_it)
    _core.set_numpy_huge_pages(module._get_madvise_hugepage())
