"""Finds the operator that makes a stream in its constructor, before it has any ticks."""

import sys
import threading
from types import FrameType
from typing import Any

from holopool import _core

_ATTRIBUTE = "_holopool_streams"
_CONSTRUCTORS = ("__init__", "setup", "initialize")
_MOST_FRAMES = 64

operator_classes: list[type] = []  # the adapter adds its Holoscan's base class


def note_made(handle: int, device: int, blocking: bool | None) -> None:
    """Call it only for a stream whose destruction we will hear of, or that is never destroyed."""
    if (stream := _core.stream_made(handle, device, blocking)) and not _core.is_in_a_tick():
        give_to_constructor(stream, threading.get_ident())


def give_to_constructor(stream: _core.MadeStream, thread: int) -> bool:
    """Returns whether that thread is in an operator's constructor."""
    if (operator := _under_construction(thread)) is not None:
        vars(operator).setdefault(_ATTRIBUTE, []).append(stream)
    return operator is not None


def streams_made_by(operator: Any) -> list[_core.MadeStream]:
    streams: list[_core.MadeStream] = getattr(operator, "__dict__", {}).get(_ATTRIBUTE, [])
    return streams


def _under_construction(thread: int) -> Any:
    bases = tuple(operator_classes)
    frame: FrameType | None = (
        sys._getframe(1) if thread == threading.get_ident() else sys._current_frames().get(thread)
    )
    for _ in range(_MOST_FRAMES if bases else 0):
        if frame is None:
            break
        if frame.f_code.co_name in _CONSTRUCTORS and frame.f_code.co_argcount:
            first = frame.f_locals.get(frame.f_code.co_varnames[0])
            if issubclass(type(first), bases):
                return first
        frame = frame.f_back
    return None
