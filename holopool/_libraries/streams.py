"""Tells the engine which of CuPy's and PyTorch's streams an app makes, makes current and captures.

A fence misses non-blocking streams, so a freed block waits for those that are tied to one of its
readers (docs/streams.md). Neither library reports its streams, so we wrap a few of their Python
methods. Each wrapper calls the original with the same arguments, and adds no error of its own.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import wrapt

from holopool import _core
from holopool._config.sizes import whole_number
from holopool._libraries import cuda_calls
from holopool._libraries.cupy import streams as cupy_streams
from holopool._libraries.torch import streams as torch_streams

_lent_streams: list[int] = []


def watch_on_import() -> None:
    """Wrap each library now if it has been imported, or else when it is."""
    cuda_calls.hook_streams()
    wrapt.register_post_import_hook(cupy_streams.wrap_functions, "cupy")
    wrapt.register_post_import_hook(torch_streams.wrap_functions, "torch")


def watch_what_is_loaded() -> None:
    """For what no import hook sees: C++ libraries, and a PyTorch that was loaded some other way."""
    _core.patch_new_libraries()
    torch_streams.wrap_functions(sys.modules.get("torch"))


def current_streams(device: int) -> set[int]:
    """The handles of CuPy's and PyTorch's current streams, for each library that is in use."""
    streams = set()
    if cupy_streams.has_entered_a_stream():
        streams.add(sys.modules["cupy"].cuda.get_current_stream(device).ptr)
    stream = torch_streams.current_stream()
    if stream is not None and torch_streams.device_of(stream) == device:
        streams.add(stream.cuda_stream)
    return streams


@contextmanager
def lent_for_a_call(stream: int) -> Iterator[None]:
    """Pools may use a stream of Holoscan 5's inside this block, and let go of it at the end."""
    _lent_streams.append(stream)
    try:
        yield
    finally:
        _lent_streams.remove(stream)
        if stream:
            _core.forget_stream(stream)


def will_see_the_end_of(stream: int) -> bool:
    return _core.is_in_a_tick() or stream in _lent_streams


def note_export(address: int, stream: object = None, orders_it: bool = False) -> None:
    """Tie a block to the exporting thread, and to the stream that its consumer names.

    With `orders_it`, that stream, or else the legacy one, also waits for the block's work so far.
    """
    torch_streams.note_current_stream()
    handle = whole_number(stream) or 0
    _core.note_export(address, handle if 0 < handle < 2**63 else 0, orders_it)
