"""Turns what a port delivers into arrays, and tells the pools which stream will read them."""

from typing import Any

import numpy as np

from holopool import _core
from holopool._holoscan.gxf.messages import AnyTensor, is_held, note_receipt
from holopool._memory.buffer import Buffer, address_of
from holopool._memory.tensors import is_on_device


def declared(item: Any, stream: int | None) -> Any:
    if isinstance(item, AnyTensor):
        may_be_pooled = is_held(item) or note_receipt(item, from_a_share=True)
    else:
        may_be_pooled = hasattr(item, "__dlpack__") and not getattr(item, "freed", False)
    if may_be_pooled and stream is not None:
        _core.name_stream(address_of(item), stream)
    if isinstance(item, np.ndarray):  # a copy into pinned memory may still be under way
        _core.wait_on_host(item.ctypes.data, _core.HostWait.for_cpu)
    return item


def as_an_array(item: Any, stream: int | None) -> Any:
    if isinstance(declared(item, stream), AnyTensor):
        return _as_array(item)
    return item.array() if isinstance(item, Buffer) else item


def _as_array(tensor: Any) -> Any:
    if not is_on_device(tensor):
        _core.wait_on_host(tensor.data, _core.HostWait.for_cpu)
        return np.asarray(tensor)
    import cupy

    # Not through DLPack, which would order the stream a second time.
    interface, device = tensor.__cuda_array_interface__, tensor.__dlpack_device__()[1]
    pointer = cupy.cuda.MemoryPointer(
        cupy.cuda.UnownedMemory(tensor.data, tensor.nbytes, tensor, device), 0
    )
    return cupy.ndarray(tensor.shape, interface["typestr"], pointer, interface.get("strides"))
