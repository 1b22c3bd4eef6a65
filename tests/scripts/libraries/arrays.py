"""Gives each kind of memory and of dtype to real CuPy and Holoscan."""

import itertools

import cupy
import numpy as np
import pytest

from holopool import Pool

from holoscan.core import Tensor

pool = Pool()
PLAIN = ("uint8", "int16", "float16", "float64", "complex64")
OTHERS = ("bfloat16", "float8_e5m2", [("time", "u8"), ("x", "f4")])

for memory, dtype in itertools.product(pool.memory_kinds, (*PLAIN, "bool", *OTHERS)):
    buffer = pool.zeros((2, 3), dtype, memory=memory)
    expected = buffer.ptr, (2, 3), (3 * buffer.itemsize, buffer.itemsize)
    if memory in ("device", "managed"):
        arrays = [buffer.array()]
        if dtype not in OTHERS:
            arrays += [cupy.asarray(buffer), cupy.from_dlpack(buffer)]
        elif memory == "device":
            with pytest.raises(TypeError, match=r"array\(\) to give"):
                cupy.asarray(buffer)
        for array in arrays:
            assert (array.data.ptr, array.shape, array.strides, array.dtype) == (
                *expected,
                buffer.dtype,
            )
        assert pool.from_array(arrays[0][:, 1:]).dtype == buffer.dtype
    elif dtype not in OTHERS:
        copy = cupy.asarray(buffer)
        assert (copy.shape, copy.dtype) == ((2, 3), buffer.dtype)

    if dtype in PLAIN:
        tensor = Tensor.from_dlpack(buffer)
        assert (tensor.data, tensor.shape, tensor.strides) == expected
        assert tensor.dtype.bits == 8 * buffer.itemsize
        pool.copy(tensor, pool.from_array(tensor))
        assert pool.from_array(tensor).dtype == np.dtype(dtype)
    else:
        with pytest.raises((RuntimeError, BufferError), match="dtype"):
            Tensor.from_dlpack(buffer)


@pool.use_for_cupy()
def allocations_of_an_array():
    before = pool.stats().allocations
    cupy.empty(4096)
    return pool.stats().allocations - before


assert [allocations_of_an_array(), allocations_of_an_array()] == [1, 1]
