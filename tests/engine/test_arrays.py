"""Each dtype, in each kind of memory, reaches each library whole or is clearly refused."""

import ctypes

import ml_dtypes
import numpy as np
import pytest

from holopool import ConfigError, InvalidBufferError, Pool
from support.allocators import HAS_HOLOSCAN, KINDS, contents
from support.processes import SCRIPTS, python

PLAIN = ["bool", "uint8", "int16", "uint32", "int64", "float16", "float32", "float64", "complex64"]
NARROW = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e4m3fnuz": 11, "float8_e5m2": 12}
RECORDS = [
    np.dtype([("time", "u8"), ("xyz", "f4", 3)]),
    np.dtype([("time", "f8"), ("flag", "u1")], align=True),
    np.dtype([("when", "M8[ns]"), ("gain", ml_dtypes.bfloat16)]),
]
ON_THE_HOST = KINDS[1:]


def sample(dtype):
    dtype = np.dtype(dtype)
    if dtype.names:
        return np.arange(6 * dtype.itemsize, dtype="uint8").view(dtype).reshape(2, 3)
    return np.arange(6).reshape(2, 3).astype(dtype)


@pytest.fixture
def torch(request):
    if request.config.getoption("--with-torch"):
        return __import__("torch")
    return pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", [*PLAIN, *NARROW, *RECORDS], ids=str)
@pytest.mark.parametrize("memory", KINDS)
def test_numpy(cuda, memory, dtype):
    pool, data = Pool(), sample(dtype)
    buffer = pool.from_array(data, memory=memory)
    assert contents(pool, buffer).tobytes() == data.tobytes()
    if memory == "device":
        with pytest.raises(TypeError, match="cannot read device memory"):
            np.asarray(buffer)
        return
    arrays = [np.asarray(buffer), *([buffer.array()] if memory != "managed" else [])]
    try:
        arrays.append(np.from_dlpack(buffer))
    except (BufferError, RuntimeError) as error:
        # Only the newest NumPy takes the narrow types.
        if dtype in PLAIN or "dtype" not in str(error).lower():
            raise
    else:
        assert not data.dtype.names
    for array in arrays:
        assert (array.ctypes.data, array.dtype, array.shape) == (buffer.ptr, data.dtype, (2, 3))
        assert (array.strides, array.tobytes()) == (data.strides, data.tobytes())


@pytest.mark.parametrize("name", NARROW)
def test_a_narrow_type_has_dlpacks_own_code(name):
    for dtype in (name, getattr(ml_dtypes, name), np.dtype(name)):
        buffer = Pool(backend="host").empty(8, dtype)
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        capsule = buffer.__dlpack__()
        tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        assert tuple(ctypes.string_at(tensor + 20, 2)) == (NARROW[name], 8 * buffer.itemsize)


def test_a_copy_to_some_fields_would_overwrite_the_others_and_is_refused():
    pool, records = Pool(backend="host"), np.zeros(4, [("x", "f4"), ("id", "u4"), ("y", "f4")])
    with pytest.raises(InvalidBufferError, match="one field at a time"):
        pool.copy(records[["x", "y"]], np.ones_like(records)[["x", "y"]])
    pool.copy(records["x"], np.ones(4, "f4"))
    assert records.tolist() == [(1, 0, 0)] * 4


def test_fields_may_be_given_as_a_list_that_then_changes():
    pool, fields = Pool(backend="host"), [("x", "f4")]
    assert pool.empty(2, fields).nbytes == 8
    fields.append(("y", "f4"))
    assert pool.zeros(2, fields).array()["y"].tolist() == [0, 0]


@pytest.mark.parametrize(
    "dtype", [[("x", "O")], "V4", ("f4", 3), ml_dtypes.int4, "bfloat", []], ids=str
)
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(ConfigError, match="is not a dtype that tensors can have"):
        Pool(backend="host").empty(2, dtype)


@pytest.mark.parametrize("dtype", [*PLAIN, *NARROW])
@pytest.mark.parametrize("memory", ON_THE_HOST)
def test_pytorch(cuda, torch, memory, dtype):
    pool, data = Pool(), sample(dtype)
    buffer = pool.empty((2, 3), getattr(torch, dtype), memory=memory)
    pool.copy(buffer, data)
    tensors = [torch.from_dlpack(buffer.__dlpack__(dl_device=(1, 0)))]
    tensors += [torch.from_dlpack(buffer)] if memory == "system" else []
    tensors += [torch.as_tensor(np.asarray(buffer))] if dtype in PLAIN else []
    tensors += [torch.as_tensor(buffer.array())] if dtype in PLAIN and memory != "managed" else []
    for tensor in tensors:
        assert (tensor.data_ptr(), tensor.dtype) == (buffer.ptr, getattr(torch, dtype))
        assert (tuple(tensor.shape), tensor.stride()) == ((2, 3), (3, 1))
    pool.copy(target := torch.empty_like(tensors[0]), buffer)
    assert torch.equal(target.view(torch.uint8), tensors[0].view(torch.uint8))
    back = pool.from_array(tensors[0].T, memory="device")
    assert (back.dtype, contents(pool, back).tobytes()) == (data.dtype, data.T.tobytes())


TAKERS = ("asarray", "as_tensor", "tensor", "from_dlpack", "from_numpy", "Tensor")


@pytest.mark.parametrize("dtype", [*PLAIN, *NARROW, RECORDS[0]], ids=str)
@pytest.mark.parametrize("memory", KINDS)
def test_each_way_into_pytorch_gives_the_right_tensor_or_an_error(cuda, torch, memory, dtype):
    pool, data, taken = Pool(), sample(dtype), []
    buffer = pool.from_array(data, memory=memory)
    for name in TAKERS:
        try:
            tensor = getattr(torch, name)(buffer)
        except (AssertionError, BufferError, RuntimeError, TypeError, ValueError):
            continue
        taken.append(name)
        assert (tuple(tensor.shape), tensor.dtype) == ((2, 3), getattr(torch, dtype)), name
        assert tensor.cpu().view(torch.uint8).numpy().tobytes() == data.tobytes(), name
    if memory == "system" and dtype in PLAIN:
        assert {"asarray", "from_dlpack"} <= set(taken)
    with pytest.raises((TypeError, ValueError)):
        torch.frombuffer(buffer, dtype=torch.uint8)


@pytest.mark.parametrize("dtype", [*PLAIN, *NARROW, *RECORDS], ids=str)
@pytest.mark.parametrize("memory", ON_THE_HOST)
def test_each_way_into_numpy_gives_the_right_array_or_an_error(cuda, memory, dtype):
    data = sample(dtype)
    buffer, target = Pool().from_array(data, memory=memory), np.zeros_like(data)
    np.copyto(target, buffer)
    makers = (np.array, np.asanyarray, np.ascontiguousarray, np.copy, lambda it: np.stack([it])[0])
    for array in (target, np.array([buffer])[0], *(make(buffer) for make in makers)):
        assert (array.dtype, array.shape) == (data.dtype, data.shape)
        assert np.array_equal(array, data) or array.tobytes() == data.tobytes()
    for as_raw_bytes in (np.frombuffer, memoryview, bytes, bytearray):
        with pytest.raises(TypeError):
            as_raw_bytes(buffer)


@pytest.mark.parametrize("view", [np.asarray, np.from_dlpack, lambda buffer: buffer.array()])
def test_a_with_block_returns_a_buffer_that_numpy_has_viewed(view):
    pool = Pool(backend="host", system_memory_max_size="8MB")
    for _ in range(3):
        with pool.empty("6MB") as frame:
            view(frame)[:1].sum()
        assert pool.stats().in_use == 0
    with pool.empty("6MB") as frame:
        kept = view(frame)
    assert pool.stats().in_use == kept.nbytes


def test_pytorch_has_the_functions_that_we_wrap(torch):
    wrapped = [torch.cuda._set_stream_by_id, torch.accelerator.set_stream]
    wrapped += [torch.cuda.Stream.__init__]  # only a CUDA build gives it __enter__ and __exit__
    wrapped += [torch.cuda.CUDAGraph.capture_begin, torch.cuda.CUDAGraph.capture_end]
    assert all("holopool" in each.__code__.co_filename for each in wrapped)
    assert "_set_stream_by_id" in torch.cuda.set_stream.__code__.co_names
    assert "set_stream" in torch.cuda.StreamContext.__enter__.__code__.co_names


def test_the_calls_that_the_manual_warns_of_still_need_it(cuda, torch):
    for memory in ("pinned", "managed"):
        with pytest.raises((BufferError, RuntimeError, ValueError, AssertionError)):
            torch.from_dlpack(Pool().zeros(8, memory=memory))


@pytest.mark.simulated
@pytest.mark.skipif(not HAS_HOLOSCAN, reason="needs Holoscan")
def test_cupy_and_holoscan():
    python(SCRIPTS / "libraries/arrays.py", runtime="simulated")
