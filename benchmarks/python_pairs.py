"""Allocate and free from Python, against CuPy and NumPy, and on a GPU CUDA, PyTorch and RMM."""

import importlib.util

import numpy as np

from benchmarks.measuring import FRAME_1080P, FRAME_BYTES, calls_of, interleaved, row, timed
from support.allocators import resource

SIZES = {"device_memory_max_size": "256MB"}


def pair_on(pool, stream, size=FRAME_BYTES):
    statement = "pool.free_async(pool.allocate_async(size, stream), stream)"
    return timed(statement, pool=pool, stream=stream, size=size)


def measure(cuda):
    pool = resource(**SIZES, backend="cuda" if cuda else "host")
    if not cuda:
        statement = "module.empty(shape, 'uint8')"
        sides = {"ours": pool, "NumPy": np}
        times = interleaved(
            {name: timed(statement, module=side, shape=FRAME_1080P) for name, side in sides.items()}
        )
        yield row("empty() and drop", "numpy.empty", "ns", times["ours"], times["NumPy"], 0.25)
        return

    import cupy

    with cupy.cuda.Stream() as stream:
        peers = {"CuPy MemoryPool": _cupy_pair(cupy.cuda.MemoryPool())}
        peers |= _gpu_peers(cupy, stream) if cuda.name == "gpu" else {}
        ours = timed(
            "pool.empty(shape, 'uint8', stream=stream)", pool=pool, shape=FRAME_1080P, stream=stream
        )
        theirs = timed("cupy.empty(shape, 'uint8')", cupy=cupy, shape=FRAME_1080P)
        sides = {"pair": pair_on(pool, stream.ptr), "empty": ours, "cupy.empty": theirs} | peers
        times = interleaved(sides)
        calls = {name: calls_of(cuda, each) for name, each in sides.items()}
    for peer in peers:
        most = 0.33 if peer == "CuPy MemoryPool" else None
        yield row(
            "Python pair",
            peer,
            "ns",
            times["pair"],
            times[peer],
            most,
            calls=(calls["pair"], calls[peer]),
        )
    both = "empty", "cupy.empty"
    yield row(
        "empty() and drop",
        "cupy.empty",
        "ns",
        *map(times.get, both),
        0.2,
        calls=[*map(calls.get, both)],
    )


def _cupy_pair(pool):
    return timed("pool.malloc(size)", pool=pool, size=FRAME_BYTES)


def _gpu_peers(cupy, stream):
    runtime = cupy.cuda.runtime
    default_pool = runtime.deviceGetDefaultMemPool(0)
    runtime.memPoolSetAttribute(default_pool, runtime.cudaMemPoolAttrReleaseThreshold, 2**64 - 1)
    names = {"size": FRAME_BYTES, "stream": stream.ptr}
    peers = {
        "CuPy MemoryAsyncPool": _cupy_pair(cupy.cuda.MemoryAsyncPool()),
        "cudaMallocAsync": timed(
            "cuda.freeAsync(cuda.mallocAsync(size, stream), stream)", cuda=runtime, **names
        ),
    }
    if importlib.util.find_spec("torch"):
        from torch import cuda

        if cuda.is_available():
            statement = (
                "cuda.caching_allocator_delete(cuda.caching_allocator_alloc(size, 0, stream))"
            )
            peers["PyTorch's caching allocator"] = timed(statement, cuda=cuda, **names)
    if importlib.util.find_spec("rmm"):
        import rmm
        from rmm.pylibrmm.stream import Stream

        pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), 2**28)
        statement = "pool.deallocate(pool.allocate(size, stream), size, stream)"
        peers["RMM pool"] = timed(statement, pool=pool, size=FRAME_BYTES, stream=Stream(stream))
    return peers
