"""`numpy.empty` and `cupy.empty` on our routes, and on each library's own allocator."""

from contextlib import contextmanager, nullcontext

import numpy as np

from benchmarks.measuring import FRAME_1080P, calls_of, interleaved, row, timed
from holopool import Pool, _core
from holopool._core import Kind
from holopool._libraries.cupy.serving import DefaultPoolStandIn
from holopool._memory import library_pools
from holopool._memory.failures import FailureExplainer
from holopool._supervisor.graph import OperatorNode

NUMPY_SIZES = {"64 B": 64, "4 KB": 4 << 10, "64 KB": 64 << 10, "1 MB": 1 << 20}


def within(route, contender):
    def routed(count):
        with route():
            return contender(count)

    return routed


def _numpy():
    pool = Pool(backend="host")
    for name, size in NUMPY_SIZES.items():
        empty = timed("empty(size, 'uint8')", empty=np.empty, size=size)
        times = interleaved({"ours": within(pool.use_for_numpy, empty), "theirs": empty})
        yield row(f"numpy.empty and drop, {name}", "NumPy's own", "ns", *times.values(), 1.1)


def _served(cupy):
    info = library_pools.describe("CuPy", Kind.device)
    heap = _core.Heap(info.heap_config, FailureExplainer(info))
    return DefaultPoolStandIn(cupy, lambda _: heap).allocator.allocate


def _counted(cupy):
    """CuPy's own frees pass our hook too from now on, which costs them a few nanoseconds."""
    _core.watch_cupy_memory(cupy.cuda)
    return _core.CountingAllocator(cupy.get_default_memory_pool().malloc)


def _in_a_tick(cupy, ours):
    """Gives a context in which CuPy has that allocator, as it does in an unedited app's tick."""
    own, pipeline = cupy.cuda.get_allocator(), _core.Pipeline([OperatorNode("operator", 0, [])])

    @contextmanager
    def tick():
        pipeline.begin_tick(0)
        cupy.cuda.set_allocator(ours)
        yield
        cupy.cuda.set_allocator(own)
        pipeline.end_tick(0, True)

    return tick


def _cupy(cuda):
    import cupy

    empty = timed("empty(shape, 'uint8')", empty=cupy.empty, shape=FRAME_1080P)
    routes = {
        "own": nullcontext,
        "counted under run": _in_a_tick(cupy, _counted(cupy)),
        "served under --budget": _in_a_tick(cupy, _served(cupy)),
        "use_for_cupy()": Pool(max_memory="1GB").use_for_cupy,
    }
    contenders = {name: within(route, empty) for name, route in routes.items()}
    with cupy.cuda.Stream():
        times = interleaved(contenders, pairs=500)
        calls = {name: calls_of(cuda, each) for name, each in contenders.items()}
    for name in list(routes)[1:]:
        sides = times[name], times["own"]
        title = f"cupy.empty and drop, {name}"
        target = 1.15 if name.startswith("counted") else 0.9
        yield row(title, "CuPy's pool", "ns", *sides, target, calls=(calls[name], calls["own"]))


def measure(cuda):
    return _cupy(cuda) if cuda else _numpy()
