"""What `copy` and `pickle` make of a Buffer: an equal one, with memory of its own.

A copy comes from the original's pool. A pickle may be loaded in a process that lacks that pool, so
it goes into one with no cap, which `run` counts like any other.
"""

from functools import cache
from typing import Any

import numpy as np

from holopool._config.schemas import UNBOUNDED
from holopool._memory import transfers
from holopool._memory.allocator import Allocator
from holopool._memory.buffer import Buffer
from holopool._memory.spans import span_of


def copy_of(buffer: Buffer) -> Buffer:
    source = span_of(buffer, writing=False, default_device=None)
    copy: Buffer = buffer._heap.empty(**_options_of(buffer))
    transfers.copy(span_of(copy, writing=True, default_device=None), source, None)
    return copy


def state_of(buffer: Buffer) -> tuple[Any, ...]:
    """Users may store these arguments of `from_state`, so it must go on accepting them."""
    contents = np.empty(buffer.nbytes, np.uint8)
    source = span_of(buffer, writing=False, default_device=None)
    transfers.copy(span_of(contents, writing=True, default_device=None), source, None)
    return contents, buffer.dev_id, _options_of(buffer)


def _options_of(buffer: Buffer) -> dict[str, Any]:
    options = {name: getattr(buffer, name) for name in ("shape", "dtype", "memory", "label")}
    return options | {"alignment": buffer._alignment}


def from_state(contents: Any, device: int | None, options: dict[str, Any]) -> Buffer:
    pool = _pool_for_pickles(device)
    buffer = pool.empty(**options)
    pool.copy(buffer.view(), contents)
    return buffer


@cache
def _pool_for_pickles(device: int | None) -> Allocator:
    place = {"backend": "host"} if device is None else {"dev_id": device}
    return Allocator(UNBOUNDED, "unpickled buffers", {"unknown_readers": "fence", **place})
