"""CuPy's streams. Their classes are plain Python, and its current stream belongs to the thread."""

import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from holopool import _core
from holopool._cudart import PER_THREAD_STREAM
from holopool._libraries.captures import (
    before_waiting_for_an_event,
    begin_capture,
    end_capture,
    stream_ends,
)
from holopool._libraries.made_streams import note_made
from holopool._supervisor import patches

_Call = Callable[..., Any]
_ANY_DEVICE = -1
_NON_BLOCKING = 1
_DESCRIPTION = "_holopool_description"


class _Thread(threading.local):
    """The streams that are current on a thread.

    Holoscan drops thread-local data at the end of each tick, and CuPy's current stream with it.
    """

    def __init__(self) -> None:
        self.entered: list[_core.CurrentStream | None] = []
        self.used: dict[int, _core.CurrentStream | None] = {}  # by device


_thread = _Thread()


def wrap_functions(cupy: Any) -> None:
    owning_class, wrap = cupy.cuda.Stream, patches.CUPY_STREAMS.wrap

    def owns_its_handle(stream: Any) -> bool:
        # CuPy 14's from_external() gives a Stream that refers to the handle's owner.
        is_external = getattr(stream, "_foreign_stream_ref", None) is not None
        return isinstance(stream, owning_class) and not is_external

    def as_current(stream: Any) -> _core.CurrentStream | None:
        if owns_its_handle(stream):
            return _core.enter_stream(stream.ptr, stream.device_id, True, None)
        # CUDA is asked about an external stream only the first time that this object is entered.
        device, blocking = vars(stream).get(_DESCRIPTION) or (stream.device_id, None)
        current = _core.enter_stream(stream.ptr, device, False, blocking)
        if current and blocking is None:
            vars(stream)[_DESCRIPTION] = current.description()
        return current

    def enter(call: _Call, stream: Any) -> Any:
        result = call(stream)
        _thread.entered.append(as_current(stream))
        return result

    def use(call: _Call, stream: Any) -> Any:
        result = call(stream)
        _thread.used.pop(stream.device_id, None)
        _thread.used[stream.device_id] = as_current(stream)
        return result

    # At exit this module's names may be gone before the last stream is.
    def delete(call: _Call, stream: Any, is_finalizing: _Call = sys.is_finalizing) -> None:
        has_a_handle = not is_finalizing() and _is_created(getattr(stream, "ptr", 0))
        if has_a_handle and owns_its_handle(stream):
            stream_ends(stream.ptr)
        call(stream)

    wrap(owning_class, "__init__", _make)
    wrap(owning_class, "__del__", delete)
    base = owning_class.__base__
    wrap(base, "__enter__", enter)
    wrap(base, "__exit__", _exit)
    wrap(base, "use", use)
    wrap(base, "wait_event", _wait_for_event)
    wrap(base, "begin_capture", _begin_capture)
    wrap(base, "end_capture", _end_capture)
    for runtime in (cupy.cuda.runtime, sys.modules["cupy_backends.cuda.api.runtime"]):
        for name in ("streamCreate", "streamCreateWithFlags", "streamCreateWithPriority"):
            wrap(runtime, name, _create_handle)
        wrap(runtime, "streamDestroy", _destroy_handle)
        wrap(runtime, "streamBeginCapture", _begin_capture_on_handle)
        wrap(runtime, "streamEndCapture", _end_capture_on_handle)


def has_entered_a_stream() -> bool:
    return bool(_thread.entered or _thread.used)


def _is_created(handle: int) -> bool:
    """The handles up to the per-thread stream's stand for CUDA's default streams."""
    return handle > PER_THREAD_STREAM


def _make(call: _Call, stream: Any, /, *arguments: Any, **options: Any) -> None:
    call(stream, *arguments, **options)
    non_blocking = arguments[1] if len(arguments) > 1 else options.get("non_blocking")
    if _is_created(stream.ptr):
        note_made(stream.ptr, stream.device_id, not non_blocking)


def _exit(call: _Call, /, *arguments: Any) -> Any:
    try:
        return call(*arguments)
    finally:
        if _thread.entered:  # it is empty if the stream was entered before holopool was imported
            _thread.entered.pop()
        _thread.used.clear()  # CuPy goes back to the enclosing `with`, and forgets any use()


def _wait_for_event(call: _Call, stream: Any, /, *arguments: Any, **options: Any) -> Any:
    before_waiting_for_an_event(stream.ptr)
    return call(stream, *arguments, **options)


def _begin_capture(call: _Call, stream: Any, /, *arguments: Any, **options: Any) -> Any:
    return begin_capture(stream.ptr, stream.device_id, partial(call, stream, *arguments, **options))


def _end_capture(call: _Call, stream: Any) -> Any:
    return end_capture(stream.ptr, partial(call, stream))


def _create_handle(call: _Call, /, *arguments: Any, **options: Any) -> int:
    handle: int = call(*arguments, **options)
    flags = arguments[0] if arguments else options.get("flags", 0)
    note_made(handle, _ANY_DEVICE, not flags & _NON_BLOCKING)
    return handle


def _destroy_handle(call: _Call, /, stream: int) -> None:
    if _is_created(stream):
        stream_ends(stream)
    call(stream)


def _begin_capture_on_handle(call: _Call, /, stream: int, *arguments: Any, **options: Any) -> Any:
    return begin_capture(stream, _ANY_DEVICE, partial(call, stream, *arguments, **options))


def _end_capture_on_handle(call: _Call, /, stream: int) -> Any:
    return end_capture(stream, partial(call, stream))
