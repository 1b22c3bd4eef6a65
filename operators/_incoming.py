"""Turns what a port delivers into arrays, and tells the pools which stream will read them."""

from typing import Any

import numpy as np

from holopool import Buffer, _core
from holopool._memory.buffer import address_of
from holopool._memory.messages import items_in
from holopool._memory.tensors import is_on_device, with_an_interface
from holopool.resources._receipts import AnyTensor, note_receipt


def declare(message: Any, stream: int | None) -> None:
    for item in items_in(message):
        if isinstance(item, AnyTensor):
            is_pooled = note_receipt(item, from_a_share=True)
        else:
            is_pooled = hasattr(item, "__dlpack__") and not getattr(item, "freed", False)
        if is_pooled and stream is not None:
            _core.name_stream(address_of(item), stream)


def with_arrays(message: Any) -> Any:
    """What was sent, with an array in place of each tensor or buffer of a dict, list or tuple."""
    if isinstance(message, AnyTensor):
        return _as_array(message)
    if isinstance(message, Buffer):
        return message.array()
    if isinstance(message, np.ndarray):  # of pinned memory, a copy may still be under way
        _core.wait_on_host(message.ctypes.data, _core.HostWait.for_cpu)
    elif type(message) is dict:
        return {key: with_arrays(value) for key, value in message.items()}
    elif type(message) in (list, tuple) and any(map(_is_converted, items_in(message))):
        return type(message)(map(with_arrays, message))
    return message


def _is_converted(item: Any) -> bool:
    return isinstance(item, AnyTensor | Buffer | np.ndarray)


def _as_array(tensor: Any) -> Any:
    source = with_an_interface(tensor)
    if not is_on_device(tensor):
        _core.wait_on_host(tensor.data, _core.HostWait.for_cpu)
        return np.asarray(source)
    import cupy

    # Not through DLPack, which would order the stream a second time.
    interface = source.__cuda_array_interface__
    dtype = interface["typestr"] if source is tensor else source.dtype
    memory = cupy.cuda.UnownedMemory(
        tensor.data, tensor.nbytes, tensor, tensor.__dlpack_device__()[1]
    )
    return cupy.ndarray(
        tensor.shape, dtype, cupy.cuda.MemoryPointer(memory, 0), interface.get("strides")
    )
