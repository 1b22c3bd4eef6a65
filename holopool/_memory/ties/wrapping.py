"""Adds a step before or after another library's function."""

import functools
from collections.abc import Callable
from typing import Any

from holopool import _core

# The captures that are under way, by their streams' handles.
_captures: dict[int, _core.ReportedCapture | None] = {}


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Replace a function by `around(original, ...)`. Versions that lack it are left alone."""
    if (original := getattr(owner, name, None)) is None:
        return

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        return around(original, *arguments, **options)

    setattr(owner, name, wrapper)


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
        del capture  # a traceback would keep it


def before_waiting_for_an_event(handle: int) -> None:
    """That is how a stream joins another's capture, after which it can take no event of ours."""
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
