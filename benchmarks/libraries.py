"""`numpy.empty` and `cupy.empty` on our routes, and on each library's own allocator."""

from contextlib import contextmanager, nullcontext

import numpy as np

from benchmarks.measuring import FRAME_1080P, calls_of, interleaved, row, timed
from holopool import Pool, _core
from holopool._libraries.cupy import memory as cupy_memory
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


def _as_under_run(cupy):
    """Gives a context in which CuPy is served as it is in an unedited app's tick."""
    info, own = library_pools.describe("CuPy"), cupy.cuda.get_allocator()
    heap = _core.Heap(info.heap_config, FailureExplainer(info))
    pipeline = _core.Pipeline([OperatorNode("operator", 0, [])])
    cupy_memory.serve_in_ticks(lambda _: heap, is_freshly_imported=False)
    ours = cupy.cuda.get_allocator()
    cupy.cuda.set_allocator(own)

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
        "under run": _as_under_run(cupy),
        "use_for_cupy()": Pool(max_memory="1GB").use_for_cupy,
    }
    contenders = {name: within(route, empty) for name, route in routes.items()}
    with cupy.cuda.Stream():
        times = interleaved(contenders, pairs=500)
        calls = {name: calls_of(cuda, each) for name, each in contenders.items()}
    for name in list(routes)[1:]:
        sides = times[name], times["own"]
        title = f"cupy.empty and drop, {name}"
        yield row(title, "CuPy's pool", "ns", *sides, 0.9, calls=(calls[name], calls["own"]))


def measure(cuda):
    return _cupy(cuda) if cuda else _numpy()
