"""Describes one end of a copy, be it a Buffer, an array or an address."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from holopool import _core
from holopool._core import Kind
from holopool._errors import InvalidBufferError
from holopool._memory.arguments import to_address
from holopool._memory.buffer import Buffer
from holopool._memory.tensors import with_an_interface


@dataclass(frozen=True)
class Span:
    address: int
    nbytes: int
    kind: Kind
    device: int | None  # None where CUDA has nothing to do with it
    dtype: np.dtype[Any] | None = None  # None for a raw address
    shape: tuple[int, ...] = ()
    owner: object = None  # keeps the memory alive
    pooled: bool = True  # whether its pool will hold it back until queued work has finished
    producer: int | None = None  # a stream whose work must come first
    strides: tuple[int, ...] | None = None  # in bytes, unless it is packed in C order

    @property
    def item_size(self) -> int:
        return 1 if self.dtype is None else self.dtype.itemsize

    def laid_out(self, shape: Sequence[int], strides: Sequence[int] | None = None) -> "Span":
        step, is_packed = self.item_size, True
        for length, stride in zip(shape[::-1], (strides or ())[::-1], strict=False):
            is_packed &= length == 1 or stride == step
            step *= length
        nbytes = math.prod(shape) * self.item_size
        gaps = tuple(strides) if strides and nbytes and not is_packed else None
        return replace(self, nbytes=nbytes, shape=tuple(shape), strides=gaps)

    def part(self, offset: int, nbytes: int, role: str) -> "Span":
        if self.strides:
            raise InvalidBufferError(
                f"the {role} is not contiguous, so it takes no count, offset, pitch or fill; copy "
                "a slice of it, or use ascontiguousarray()"
            )
        if offset + nbytes > self.nbytes:
            raise InvalidBufferError(
                f"{nbytes} bytes at byte offset {offset} do not fit in the {role}, which has "
                f"{self.nbytes}"
            )
        return replace(self, address=self.address + offset, nbytes=nbytes)


def span_of(target: Any, *, writing: bool, default_device: int | None) -> Span:
    if isinstance(target, Span):
        return target
    if isinstance(target, Buffer):
        kind, pin = target._kind, target._export(False)
        device = target._device
        return Span(target.ptr, target.nbytes, kind, device, target.dtype, target.shape, pin)
    if isinstance(target, int):
        return _raw_span(to_address(target))
    target = with_an_interface(target)
    interface = getattr(target, "__cuda_array_interface__", None)
    if interface is not None:
        return _device_span(target, interface, writing, default_device)
    return _host_span(target, writing)


def _raw_span(address: int) -> Span:
    if not address:  # what a request for zero bytes returns
        return Span(0, 0, Kind.system, None)
    block = _core.hold(address)
    if block is None:
        raise InvalidBufferError(
            f"{address:#x} is not live holopool memory: it was freed, or came from elsewhere"
        )
    return Span(block.address, block.nbytes, block.kind, block.device, None, (block.nbytes,), block)


def _device_span(target: Any, interface: Any, writing: bool, default_device: int | None) -> Span:
    own = getattr(target, "dtype", None)  # a typestr cannot describe every dtype
    dtype = own if isinstance(own, np.dtype) else np.dtype(interface["typestr"])
    address, read_only = interface["data"]
    if writing and read_only:
        raise InvalidBufferError("the destination is read-only")
    device = (
        target.__dlpack_device__()[1] if hasattr(target, "__dlpack_device__") else default_device
    )
    if device is None:
        raise InvalidBufferError("the host back end cannot reach device memory")
    block = _core.hold(address)
    pooled, producer = block is not None and not block.subdivided, interface.get("stream")
    span = Span(address, 0, Kind.device, device, dtype, (), (target, block), pooled, producer)
    return span.laid_out(interface["shape"], interface.get("strides"))


def _host_span(target: Any, writing: bool) -> Span:
    array: np.ndarray[Any, Any]
    if isinstance(target, bytes | bytearray):
        array = np.frombuffer(target, np.uint8)
    elif hasattr(target, "__dlpack__") and not hasattr(target, "__array__"):
        array = (
            np.asarray(target) if hasattr(target, "__array_interface__") else np.from_dlpack(target)
        )
    else:
        array = np.asarray(target)
    if array.dtype.hasobject or array.dtype.kind in "US":
        what = f"an array of {array.dtype}" if array is target else f"a {type(target).__name__}"
        raise TypeError(f"cannot copy {what}; give a buffer, an array of numbers or an address")
    is_a_copy = array is not target and array.flags.owndata
    if writing and (is_a_copy or not array.flags.writeable):
        raise InvalidBufferError("the destination must be a writable array")
    all_fields = getattr(getattr(array.base, "dtype", None), "names", None) or ()
    if writing and array.dtype.names and set(array.dtype.names) < set(all_fields):
        raise InvalidBufferError(
            "the destination has only some fields of its records, and a copy would overwrite the "
            "others; copy one field at a time"
        )
    block = _core.hold(array.ctypes.data)
    kind, device = (block.kind, block.device) if block else (Kind.system, None)
    span = Span(
        array.ctypes.data, 0, kind, device, array.dtype, (), (array, block), device is not None
    )
    return span.laid_out(array.shape, array.strides)
