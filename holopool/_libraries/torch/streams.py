"""PyTorch's streams. It hands them out from a pool: all are non-blocking, and none is destroyed."""

import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from holopool import _core
from holopool._libraries.captures import begin_capture, end_capture
from holopool._libraries.made_streams import note_made
from holopool._supervisor import patches

_Call = Callable[..., Any]
_watched_classes: weakref.WeakSet[type] = weakref.WeakSet()


def wrap_functions(torch: Any) -> None:
    cuda = getattr(torch, "cuda", None)
    stream_class = getattr(cuda, "Stream", None)
    if not isinstance(stream_class, type) or stream_class in _watched_classes:
        return
    _watched_classes.add(stream_class)
    wrap = patches.TORCH_STREAMS.wrap
    wrap(stream_class, "__init__", _make)
    # torch.cuda.stream() and set_stream() both lead to the first of these that there is.
    setter = "_set_stream_by_id" if hasattr(cuda, "_set_stream_by_id") else "set_stream"
    wrap(cuda, setter, _switch)
    wrap(getattr(torch, "accelerator", None), "set_stream", _switch)
    wrap(stream_class, "__enter__", _switch)
    wrap(stream_class, "__exit__", _switch)
    wrap(getattr(cuda, "CUDAGraph", None), "capture_begin", _begin_capture)
    wrap(getattr(cuda, "CUDAGraph", None), "capture_end", _end_capture)


def note_current_stream() -> None:
    """Also called at each export, since C++ code can change that stream with no word to Python."""
    if (stream := current_stream()) is not None:
        is_pooled = _is_pooled(stream)
        blocking = False if is_pooled else None
        _core.set_thread_stream(stream.cuda_stream, device_of(stream), is_pooled, blocking)


def current_stream() -> Any:
    """None unless the app has begun to use PyTorch on a GPU."""
    cuda: Any = getattr(sys.modules.get("torch"), "cuda", None)
    if not hasattr(cuda, "current_stream") or not cuda.is_initialized():
        return None
    return cuda.current_stream()


def device_of(stream: Any) -> int:
    return int(getattr(stream, "device_index", 0))


def _is_pooled(stream: Any) -> bool:
    """An external stream has its handle for an id."""
    return bool(stream.cuda_stream and getattr(stream, "stream_id", None) != stream.cuda_stream)


def _make(call: _Call, stream: Any, /, *arguments: Any, **options: Any) -> None:
    if call is not object.__init__:  # PyTorch does its work in __new__
        call(stream, *arguments, **options)
    if "stream_id" not in options and _is_pooled(stream):  # with an id, it is an existing one
        note_made(stream.cuda_stream, device_of(stream), False)


def _switch(call: _Call, /, *arguments: Any, **options: Any) -> Any:
    result = call(*arguments, **options)
    note_current_stream()
    return result


def _begin_capture(call: _Call, /, *arguments: Any, **options: Any) -> Any:
    begin = partial(call, *arguments, **options)
    if (stream := current_stream()) is None:
        return begin()
    return begin_capture(stream.cuda_stream, device_of(stream), begin)


def _end_capture(call: _Call, /, *arguments: Any, **options: Any) -> Any:
    end, stream = partial(call, *arguments, **options), current_stream()
    return end() if stream is None else end_capture(stream.cuda_stream, end)
