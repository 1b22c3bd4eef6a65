"""Time for each frame of one app on Holoscan's pools, and on ours: camera → converter → sink."""

import os
import sys
import time
from unittest import mock

import numpy as np

from benchmarks import measuring
from holopool import resources as ours
from support import apps

from holoscan import resources as stock
from holoscan.conditions import CountCondition
from holoscan.operators import PingTensorRxOp, PingTensorTxOp

FRAMES, SHORT_RUN, BLOCKS = 1100, 100, 4


def _costs(cuda, frames, side, make_pool, in_python):
    """The microseconds and the context switches of a run."""
    from holoscan.operators import FormatConverterOp

    def compose(app):
        streams = stock.CudaStreamPool(app)
        camera = PingTensorTxOp(
            app,
            CountCondition(app, frames),
            allocator=make_pool(app, side * side * 3, "frames"),
            storage_type="device",
            rows=side,
            columns=side,
            channels=3,
        )
        pool = make_pool(app, side * side * 3 * 4, "converted")
        convert = FormatConverterOp(
            app, pool=pool, in_tensor_name="tensor", out_dtype="float32", cuda_stream_pool=streams
        )
        apps.chain(
            app, camera, convert, _python_sink(app, cuda) if in_python else PingTensorRxOp(app)
        )

    started, switches = time.perf_counter(), measuring.context_switches()
    apps.run(compose)
    cuda.synchronize()
    return np.array(
        [1e6 * (time.perf_counter() - started), measuring.context_switches() - switches]
    )


def _costs_of_a_frame(cuda, *app):
    """The difference leaves out the start and the end of a run."""
    return (_costs(cuda, FRAMES, *app) - _costs(cuda, SHORT_RUN, *app)) / (FRAMES - SHORT_RUN)


def _calls_of_a_frame(cuda, *app):
    def calls(frames):
        return measuring.calls_of(cuda, lambda _: _costs(cuda, frames, *app), pairs=1)

    return (
        (calls(2 * SHORT_RUN) - calls(SHORT_RUN)) / SHORT_RUN if cuda.name == "simulated" else None
    )


def _python_sink(app, cuda):
    def show(op_input, op_output, context):
        """It waits for its frame, as the C++ sink does. The stock pool would run dry otherwise."""
        message = op_input.receive("in")
        cuda.read(message[""].data, 1, op_input.receive_cuda_stream("in"))

    return apps.plain(app, "sink", "in", show)


def _blocks(classes, **options):
    return lambda app, size, name: classes.BlockMemoryPool(
        app, 1, size, BLOCKS, name=name, **options
    )


def _unbounded(classes, **options):
    return lambda app, size, name: classes.UnboundedAllocator(app, name=name, **options)


def _tick_watch():
    """Of Holoscan's lightest C++ operators, with a pool of ours that nothing uses."""

    def microseconds(frames, switch):
        def compose(app):
            ours.UnboundedAllocator(app, backend="host")
            count = CountCondition(app, frames)
            source = PingTensorTxOp(
                app, count, allocator=stock.UnboundedAllocator(app), rows=1, columns=1
            )
            apps.chain(app, source, PingTensorRxOp(app))

        with mock.patch.dict(os.environ, HOLOPOOL_WATCH=switch):
            started = time.perf_counter()
            apps.run(compose)
        return 1e6 * (time.perf_counter() - started)

    samples = {"1": [], "0": []}
    for _ in range(measuring.ROUNDS // 4):
        for switch, times in samples.items():
            times.append((microseconds(3100, switch) - microseconds(100, switch)) / 6000)
    return measuring.row("A C++ tick, watched", "not watched", "µs", *samples.values(), 1.05)


def measure(cuda):
    yield _tick_watch()
    side = 1024 if cuda.name == "gpu" else 8  # the simulator's NPP runs on the CPU
    try:
        from holoscan.operators import FormatConverterOp  # noqa: F401
    except ImportError as error:
        print(f"Leaving out the frame rate: {error}", file=sys.stderr)
        return
    pipeline = {"unknown_readers": "pipeline"}
    for title, kind, in_python, options in (
        ("C++ sink", _blocks, False, {}),
        ("Python sink", _blocks, True, {}),
        ("Python sink, `pipeline`", _blocks, True, pipeline),
        ("Python sink, `pipeline`", _unbounded, True, pipeline),
    ):
        sides = kind(ours, **options), kind(stock)
        ways = [(cuda, side, make_pool, in_python) for make_pool in sides]
        rounds = range(max(3, measuring.ROUNDS // 2))
        times, switches = np.array([[_costs_of_a_frame(*it) for it in ways] for _ in rounds]).T
        # The machine's speed changes between rounds, so each round gives only a ratio.
        theirs = float(np.median(times[1]))
        times = theirs * np.median(times[0] / times[1]), theirs
        counts = {
            "calls": [_calls_of_a_frame(*each) for each in ways],
            "switches": np.median(switches, axis=1).clip(0).tolist(),
        }
        peer = "stock BlockMemoryPool" if kind is _blocks else "stock UnboundedAllocator"
        yield measuring.row(f"Frame time, {title}", peer, "µs", *times, 1.03, **counts)
