"""Stand-ins for other libraries' tensors, where their own protocols will not do."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from holopool._memory.buffer import DLPACK_CUDA, DLPACK_MANAGED, NO_SYNC, address_of
from holopool._memory.dtypes import narrow_dtype_of


def is_on_device(tensor: Any) -> bool:
    return int(tensor.__dlpack_device__()[0]) in (DLPACK_CUDA, DLPACK_MANAGED)


class WithoutSync:
    """Holoscan asks DLPack to order the legacy stream, a barrier. The message has the stream."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.__dlpack_device__ = source.__dlpack_device__

    def __dlpack__(self, **_: object) -> Any:
        return self.source.__dlpack__(stream=NO_SYNC if is_on_device(self.source) else None)


def with_an_interface(tensor: Any) -> Any:
    """In place of PyTorch's or Holoscan's bfloat16 or float8, a view that NumPy or CuPy reads."""
    if isinstance(getattr(tensor, "dtype", None), np.dtype):
        return tensor
    if (dtype := narrow_dtype_of(tensor)) is None:
        return tensor
    in_torch = hasattr(tensor, "stride")
    interface = {
        "version": 3,
        "shape": tuple(tensor.shape),
        "strides": tuple(n * dtype.itemsize for n in tensor.stride())
        if in_torch
        else tuple(tensor.strides),
        "typestr": f"=u{dtype.itemsize}",
        "data": (address_of(tensor), getattr(tensor, "is_read_only", False)),
    }
    if not is_on_device(tensor):
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor)).view(dtype)
    return SimpleNamespace(
        __cuda_array_interface__=interface, __dlpack_device__=tensor.__dlpack_device__, dtype=dtype
    )
