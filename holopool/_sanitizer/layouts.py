"""Describes an array's bytes to the engine, which checks that all of them have been written."""

import math
from typing import Any, NamedTuple

import numpy as np

from holopool._memory.buffer import Buffer
from holopool._memory.messages import is_a

_LARGEST_PIXEL = 64  # bytes. A longer stride is taken to be that of a row
_ADDRESSES = 2**63


class ArrayLayout(NamedTuple):
    """The fields of `Layout` in native/engine/sanitizer/unwritten.h, and the shape as text."""

    address: int
    size: int
    row: int
    has_gaps: bool
    crop_width: int
    shape: str


def layout_of(array: Any, address: int) -> ArrayLayout | None:
    """None for an empty array, and for one of objects, which NumPy writes to as it frees it.

    None too for a shape that cannot be right, as Holoscan 4.6 gives some C++ operators' tensors.
    """
    try:
        layout = _layout_of(array, address)
    except (TypeError, ValueError, RuntimeError, OverflowError, MemoryError):
        return None
    is_possible = layout and all(0 <= each < _ADDRESSES for each in layout[:3])
    return layout if is_possible else None


def _layout_of(array: Any, address: int) -> ArrayLayout | None:
    array = np.asarray(array) if is_a(array, np.ndarray) else array  # not a subclass's own code
    if not array.nbytes or getattr(array.dtype, "hasobject", False):
        return None
    shape = tuple(array.shape)
    if is_a(array, Buffer):
        steps = [math.prod(shape[axis + 1 :]) * array.itemsize for axis in range(len(shape))]
    else:
        steps = array.strides
    reaches = [(length - 1) * stride for length, stride in zip(shape, steps, strict=True)]
    size = sum(map(abs, reaches)) + array.itemsize
    strides = [abs(stride) for length, stride in zip(shape, steps, strict=True) if length > 1]
    has_gaps = size > array.size * array.itemsize
    rows = [stride for stride in sorted(strides)[1:] if stride > _LARGEST_PIXEL]
    row = max(strides) if has_gaps else min(rows, default=max(strides) if len(strides) > 1 else 0)
    rows_in_all, width = divmod(size, row) if has_gaps else (0, 0)
    is_a_crop = (rows_in_all + 1) * width == array.size * array.itemsize
    start = address + sum(min(0, each) for each in reaches)
    return ArrayLayout(start, size, row, has_gaps, width * is_a_crop, str(shape))
