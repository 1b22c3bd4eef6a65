"""Tells the engine which of CuPy's and PyTorch's streams an app makes, makes current and captures.

A fence misses non-blocking streams, so a freed block waits for those that are tied to one of its
readers (docs/streams.md). Neither library reports its streams, so we wrap a few of their Python
methods. Each wrapper calls the original with the same arguments, and adds no error of its own.
"""

import functools
import gc
import sys

import wrapt

from holopool import _core
from holopool._config.sizes import whole_number
from holopool._memory.ties import cupy_streams, torch_streams, workers
from holopool._memory.ties.operators import streams_made_by

__all__ = [
    "current_streams",
    "note_export",
    "streams_made_by",
    "watch_libraries",
    "watch_threads",
    "watch_what_is_loaded",
]


def watch_libraries() -> None:
    """Wrap each library now if it has been imported, or else when it is."""
    wrapt.register_post_import_hook(cupy_streams.watch, "cupy")
    wrapt.register_post_import_hook(torch_streams.watch, "torch")


def watch_what_is_loaded() -> None:
    """For what gives no notice: C++ libraries, and a PyTorch that an import hook did not see."""
    _core.watch_captures()
    torch_streams.watch(sys.modules.get("torch"))


@functools.cache
def watch_threads() -> None:
    """Only a pool of GPU memory needs this, so other programs' threads are left alone."""
    workers.watch()
    gc.callbacks.append(_core.note_collection)


def current_streams(device: int) -> set[int]:
    """The handles of CuPy's and PyTorch's current streams, for each that is in use."""
    streams = set()
    if cupy_streams.has_entered_a_stream():
        streams.add(sys.modules["cupy"].cuda.get_current_stream(device).ptr)
    if (stream := torch_streams.current_stream()) is not None and torch_streams.device_of(
        stream
    ) == device:
        streams.add(stream.cuda_stream)
    return streams


def note_export(address: int, stream: object = None, orders_it: bool = False) -> None:
    """Tie a block to the exporting thread, and to the stream that its consumer names.

    With `orders_it`, that stream, or else the legacy one, also waits for the block's work so far.
    """
    torch_streams.note_current_stream()
    handle = whole_number(stream) or 0
    _core.note_export(address, handle if 0 < handle < 2**63 else 0, orders_it)
