"""Tells the engine when a library's stream begins or ends a graph capture, or is destroyed.

While a stream is capturing it can take no event of ours, so the engine records those that it will
need just before the capture begins.
"""

from collections.abc import Callable
from typing import Any

from holopool import _core

# The captures that are under way, by their streams' handles.
_captures: dict[int, _core.ReportedCapture | None] = {}


def begin_capture(handle: int, device: int, begin: Callable[[], Any]) -> Any:
    if handle in _captures:  # CUDA will refuse a second capture
        return begin()
    capture = _core.report_capture(handle, device)
    try:
        result = begin()
        _captures[handle] = capture
        return result
    finally:
        if capture:
            capture.begun()
        del capture  # or a traceback would keep the capture open


def before_waiting_for_an_event(handle: int) -> None:
    """A stream joins another's capture by waiting for its event, and then can take none of ours."""
    if _captures and handle not in _captures:
        _core.stream_may_join_a_capture(handle)


def end_capture(handle: int, end: Callable[[], Any]) -> Any:
    try:
        return end()
    finally:
        _captures.pop(handle, None)


def stream_ends(handle: int) -> None:
    _core.stream_ends(handle)
    _captures.pop(handle, None)
