"""Makes a frame end when its last receiver drops it. native/holoscan/tensor_releases.h says how."""

import functools
from contextlib import suppress
from types import SimpleNamespace

import numpy as np

from holopool import _core

from holoscan.core import Tensor

_ON_THE_CPU = (1, 0)  # DLPack's type and number of the device


@functools.cache
def release_tensors_promptly() -> None:
    array = np.zeros(1)
    exports = [array.__array_struct__, array.__dlpack__()]
    with suppress(TypeError):  # before NumPy 2.1
        exports.append(array.__dlpack__(max_version=(1, 0)))
    _core.release_tensors_promptly(_export_of_a_tensor_from, Tensor, exports)


def _export_of_a_tensor_from(capsule: object) -> object:
    producer = SimpleNamespace(
        __dlpack__=lambda **_: capsule, __dlpack_device__=lambda: _ON_THE_CPU
    )
    return Tensor.from_dlpack(producer).__dlpack__()
