"""The generator's own record of the device and pinned bytes that each Python operator allocates.

It runs under `python`, with no holopool. Only what a tick asks for on its own thread is recorded.
"""

import functools
import sys
import threading
from collections import Counter
from contextlib import nullcontext

import wrapt

from support import native_calls

allocated = Counter()  # by "operator source"
_tick = threading.local()


def begin():
    native_calls.ON_ALLOCATION.append(functools.partial(_add, "CUDA"))
    wrapt.register_post_import_hook(_record_cupy, "cupy")
    wrapt.register_post_import_hook(_record_ticks, "holoscan.core")


def _add(source, size):
    if name := getattr(_tick, "name", None):
        allocated[f"{name} {source}"] += size


def _record_cupy(cupy):
    def pinned(size):
        pointer = cupy.get_default_pinned_memory_pool().malloc(size)
        _add("CuPy", pointer.mem.size)
        return pointer

    def static(size, malloc=cupy.cuda.runtime.malloc):
        _add("estimate", size)
        return malloc(size)

    cupy.cuda.set_pinned_memory_allocator(pinned)
    cupy.cuda.runtime.malloc = static


def _memory_hook():
    if not (cupy := sys.modules.get("cupy")):
        return nullcontext()
    hook = cupy.cuda.MemoryHook()
    hook.name, hook.malloc_postprocess = "record", lambda size, **_: _add("CuPy", size)
    return hook


def _as_a_tick(method):
    def tick(operator, *arguments):
        _tick.name = operator.name
        try:
            with _memory_hook():
                return method(operator, *arguments)
        finally:
            _tick.name = None

    return tick


def _record_ticks(core):
    @functools.cache
    def wrap_class(kind):
        for name in ("start", "compute", "stop"):
            setattr(kind, name, _as_a_tick(getattr(kind, name)))

    def construct(operator, *arguments, stock=core.Operator.__init__, **options):
        wrap_class(type(operator))
        stock(operator, *arguments, **options)

    core.Operator.__init__ = construct
