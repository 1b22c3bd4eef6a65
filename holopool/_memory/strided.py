"""The geometry of a copy whose ends have gaps: regions, pitches and strided arrays."""

import itertools
import math
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from holopool._config.sizes import shown
from holopool._errors import ConfigError, InvalidBufferError
from holopool._memory.arguments import to_count
from holopool._memory.spans import Span

MOST_RECTANGLES = 4096
_LARGEST_PITCH = 2**31 - 1  # CUDA's
_MOST_OVERLAP_WORK = 100_000


class Rectangle(NamedTuple):
    """The arguments of one cudaMemcpy2DAsync."""

    to: int
    to_pitch: int
    source: int
    source_pitch: int
    width: int
    rows: int


class _Axis(NamedTuple):
    length: int
    to_stride: int
    source_stride: int


def as_array(span: Span) -> np.ndarray[Any, Any]:
    """Of raw items, and keeping nothing alive. Of device memory, use only its shape and address."""
    size = span.item_size
    interface = {
        "version": 3,
        "shape": span.shape,
        "strides": span.strides,
        "typestr": f"=u{size}" if size in (1, 2, 4, 8) else f"|V{size}",
        "data": (span.address or 1, False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def region_of(span: Span, region: Any, name: str) -> Span:
    index = region if isinstance(region, tuple) else (region,)
    # Any other index would make NumPy read the memory.
    if not all(it is ... or type(it) in (slice, int) or isinstance(it, np.integer) for it in index):
        raise ConfigError(f"{name} is {shown(region)}; give slices, such as np.s_[10:20, 30:40]")
    index = tuple(it if it is ... or type(it) is slice else int(it) for it in index)
    try:
        part = as_array(span)[index if ... in index else (*index, ...)]
    except (IndexError, TypeError, ValueError) as error:
        raise ConfigError(f"{name} does not fit the shape {span.shape}: {error}") from None
    address = part.ctypes.data if part.size else span.address
    return replace(span, address=address).laid_out(part.shape, part.strides)


def with_pitch(span: Span, pitch: object, frame: Span, role: str) -> Span:
    """`span`, as a frame of the other end's shape whose rows begin `pitch` bytes apart."""
    step = to_count(pitch, f"{role}_pitch")
    if len(frame.shape) < 2:
        raise ConfigError(
            f"with {role}_pitch, the other end must have rows; its shape is {frame.shape}"
        )
    rows, *row = frame.shape
    width = math.prod(row) * frame.item_size
    if step < width:
        raise ConfigError(f"{role}_pitch is {step}, and a row has {width} bytes; give it in bytes")
    span.part(0, max(0, (rows - 1) * step + width), role)
    if span.dtype is None or span.dtype == np.uint8:
        span = replace(span, dtype=frame.dtype)
    in_a_row = [math.prod(row[axis + 1 :]) * span.item_size for axis in range(len(row))]
    return span.laid_out(frame.shape, (step, *in_a_row))


def overlap(one: Span, other: Span) -> bool:
    try:
        return np.shares_memory(as_array(one), as_array(other), max_work=_MOST_OVERLAP_WORK)  # type: ignore[arg-type]
    except RuntimeError:  # too hard to tell
        return True


def rectangles(to: Span, source: Span) -> list[Rectangle] | None:
    """None if it would take too many."""
    axes = _common_axes(_runs_of(to), _runs_of(source))
    if axes is None:
        return None
    width = axes.pop(0).length if axes and axes[0][1:] == (1, 1) else 1
    as_rows = [it for it in axes if width <= min(it[1:]) and max(it[1:]) <= _LARGEST_PITCH]
    rows = max(as_rows, default=_Axis(1, width, width))
    if as_rows:
        axes.remove(rows)
    if math.prod(axis.length for axis in axes) > MOST_RECTANGLES:
        return None
    return [
        Rectangle(
            to.address + sum(at * it.to_stride for at, it in zip(index, axes, strict=True)),
            rows.to_stride,
            source.address + sum(at * it.source_stride for at, it in zip(index, axes, strict=True)),
            rows.source_stride,
            width,
            rows.length,
        )
        for index in itertools.product(*(range(axis.length) for axis in axes))
    ]


def too_scattered() -> InvalidBufferError:
    return InvalidBufferError(
        f"the two ends are not contiguous, and would need over {MOST_RECTANGLES} CUDA copies; "
        "use ascontiguousarray()"
    )


def _runs_of(span: Span) -> list[tuple[int, int]]:
    """Lengths and strides, from the bytes of an item outwards, merged wherever there is no gap."""
    if not span.strides:
        return [(span.nbytes, 1)]
    runs = [(span.item_size, 1)]
    for length, stride in zip(span.shape[::-1], span.strides[::-1], strict=True):
        inner, step = runs[-1]
        if length == 1 or stride == inner * step:
            runs[-1] = inner * length, step
        else:
            runs.append((length, stride))
    return runs


def _common_axes(to: list[tuple[int, int]], source: list[tuple[int, int]]) -> list[_Axis] | None:
    axes = []
    while (to := [it for it in to if it[0] > 1]) and (source := [it for it in source if it[0] > 1]):
        length = math.gcd(to[0][0], source[0][0])
        if length == 1:
            return None
        axes.append(_Axis(length, to[0][1], source[0][1]))
        for runs in (to, source):
            runs[0] = runs[0][0] // length, runs[0][1] * length
    return axes
