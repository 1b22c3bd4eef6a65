"""CuPy's real kernels on pooled memory, and what only a real driver can say about that memory."""

import numpy as np
import pytest

from holopool import OutOfMemoryError
from support.allocators import MB, engine, pool, soon
from support.races import SIZE, race


def test_kernels_run_on_pooled_memory(cupy):
    allocator = pool("8MB")
    with cupy.cuda.Stream() as stream, allocator.use_for_cupy():
        buffer = allocator.zeros(1000, "float32", stream=stream)
        total = buffer.array() + cupy.from_dlpack(buffer) + cupy.asarray(buffer) + 1
        assert float(total.sum()) == 1000
        with pytest.raises(OutOfMemoryError):
            cupy.empty(9 * MB, "uint8")
    assert allocator.stats().allocations > 3


@pytest.mark.parametrize(
    "class_name", ["StreamOrderedAllocator", "RMMAllocator", "UnboundedAllocator"]
)
def test_a_computation_gives_what_numpy_gives(cupy, class_name):
    def work(module, values):
        return module.sort(module.cumsum(values % 7))[::-1].copy()

    allocator, data = engine(class_name), np.random.default_rng(0).integers(0, 1000, 100_000)
    for _ in range(3):
        with cupy.cuda.Stream(non_blocking=True), allocator.use_for_cupy():
            assert np.array_equal(work(cupy, cupy.asarray(data)).get(), work(np, data))
    assert allocator.stats().allocations >= 12


@race
def test_an_array_that_a_kernel_still_reads_is_not_overwritten(cuda, guard, cupy):
    allocator, seen = pool("64KB"), cupy.zeros(SIZE, "uint8")
    first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    cupy.add(seen, seen, out=seen), seen.fill(0)  # compiling takes longer than the stall
    cuda.synchronize()
    with first, allocator.use_for_cupy():
        array = cupy.empty(SIZE, "uint8")
        array.fill(7)
        first.synchronize()
        soon(cuda.stall(first))
        cupy.add(array, array, out=seen)
    with second, allocator.use_for_cupy():
        if guard.on:
            del array
            array = cupy.empty(SIZE, "uint8")
        array.fill(9)
    cuda.synchronize()
    return set(seen.get()) == {14}


@pytest.mark.gpu
@pytest.mark.parametrize("class_name", ["RMMAllocator", "UnboundedAllocator"])
def test_small_blocks_can_back_a_texture(cupy, class_name):
    texture, runtime, allocator = cupy.cuda.texture, cupy.cuda.runtime, engine(class_name)
    channels = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
    for buffer in [allocator.empty(25, "float32") for _ in range(4)]:
        memory = texture.ResourceDescriptor(
            runtime.cudaResourceTypeLinear, arr=buffer.array(), chDesc=channels, sizeInBytes=100
        )
        assert texture.TextureObject(memory, texture.TextureDescriptor()).ptr


@pytest.mark.gpu
def test_rmms_memory_can_be_shared_between_processes_and_a_cuda_pools_cannot(cupy):
    plain, pooled = engine("RMMAllocator").empty(MB), pool().empty(MB)
    assert len(cupy.cuda.runtime.ipcGetMemHandle(plain.ptr)) == 64
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
        cupy.cuda.runtime.ipcGetMemHandle(pooled.ptr)
