"""Converts the arguments of allocation calls. The native module reads the common forms itself."""

import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from holopool import _core
from holopool._config.kinds import to_kind as to_kind
from holopool._config.sizes import GB, LARGEST_SIZE, parse_size, shown, whole_number
from holopool._errors import ConfigError, InvalidBufferError
from holopool._libraries.streams import will_see_the_end_of
from holopool._memory.dtypes import to_dtype as to_dtype

Size: TypeAlias = str | SupportsIndex
Shape: TypeAlias = Size | Sequence[SupportsIndex]
StreamLike: TypeAlias = Any  # a handle, an object with `.ptr` or `__cuda_stream__`, or None
MemoryLike: TypeAlias = str | SupportsIndex | None

_MOST_DIMENSIONS = 32


def to_count(value: object, name: str) -> int:
    count = whole_number(value)
    if count is None or not 0 <= count <= LARGEST_SIZE:
        raise ConfigError(f"{name} is {shown(value)}; give a whole number from 0 to 2**62")
    return count


def to_size(size: Size) -> int:
    return parse_size(size)


def to_shape(shape: Any, item_size: int) -> tuple[int, ...]:
    if isinstance(shape, str):
        count, rest = divmod(parse_size(shape), item_size)
        if rest:
            raise ConfigError(f"{shape!r} is not a whole number of {item_size}-byte items")
        return (count,)
    single = whole_number(shape) is not None or not isinstance(shape, Iterable)
    lengths = tuple(to_count(length, "a length") for length in ([shape] if single else shape))
    if len(lengths) > _MOST_DIMENSIONS:
        raise ConfigError(
            f"the shape has {len(lengths)} dimensions; the most is {_MOST_DIMENSIONS}"
        )
    if math.prod(filter(None, lengths)) * item_size > LARGEST_SIZE:
        raise ConfigError(f"the shape {lengths} is too large: its size in bytes overflows")
    return lengths


def to_stream(stream: StreamLike) -> int:
    handle = getattr(stream, "ptr", stream)
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        _version, handle = protocol() if callable(protocol) else protocol
    handle = whole_number(getattr(handle, "cuda_stream", handle))  # as PyTorch names it
    if handle is None or not 0 <= handle <= LARGEST_SIZE:
        raise ConfigError(
            f"{shown(stream)} is not a CUDA stream; give an integer handle, or an object with "
            ".ptr or __cuda_stream__"
        )
    if handle and type(stream).__module__ == "holoscan._core" and not will_see_the_end_of(handle):
        raise ConfigError(
            "ctx.stream() dies with its run, and holopool does not see this call of compute; use "
            "it on compute's own thread, and import holopool before holoscan"
        )
    return handle


def to_address(pointer: object) -> int:
    address = whole_number(pointer)
    if address is None or not 0 <= address < 2**64:
        raise InvalidBufferError(
            f"{shown(pointer)} is not an address; give what allocate() returned, or for a Buffer "
            "call its own free()"
        )
    return address


def to_alignment(alignment: object) -> int:
    step = whole_number(alignment)
    if step is None or not 1 <= step <= GB or step & (step - 1):
        raise ConfigError(f"alignment is {shown(alignment)}; give a power of two, up to 2**30")
    return step


_core.set_converters(sys.modules[__name__])
