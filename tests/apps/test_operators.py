"""PooledOperator in real apps."""

import pytest

from simulator import real_cupy
from support.processes import SCHEDULERS, app_script, script

RELAY = """
    import simulator
    sim = simulator.load()
    frames = np.random.default_rng(0).integers(0, 255, (40, 1000), "uint8")

    def compose(app):
        pool = StreamOrderedAllocator(app, "0B", "64KB", on_exhausted="wait", unknown_readers="trust", dev_id=dev_id)
        staging = MemoryManager(app, dev_id=dev_id)
        pending = iter(frames)

        def source(tick):
            streams.add(tick.stream)
            pinned = staging.from_array(next(pending), memory="pinned")
            tick.emit({"frame": pool.from_array(pinned, stream=tick.stream)})

        def copy_input(tick, output):
            streams.add(tick.stream)
            tensor = tick.receive_tensors()["frame"]
            sim.copy(output.ptr, tensor.data, 1000, tick.stream if declared else stray)
            return output

        def last(tick):
            received.append(copy_input(tick, staging.empty(1000, memory="pinned", stream=tick.stream)))

        relay = lambda tick: tick.emit({"frame": copy_input(tick, tick.empty(1000))})
        chain(
            app,
            pooled(app, "source", "out", source, pool, CountCondition(app, len(frames))),
            pooled(app, "relay", "in out", relay, pool),
            pooled(app, "last", "in", last, pool),
        )

    declared, stray = sys.argv[2] == "declared", sim.stream(blocking=False)
    for seed in range(int(sys.argv[3])):
        sim.configure(seed)
        received, streams, dev_id = [], set(), seed % 2
        run(compose, sys.argv[1])
        assert np.array_equal([np.asarray(buffer) for buffer in received], frames), seed
        assert len(streams) == 3 and min(streams) > 2, streams
"""


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_three_streams_deliver_every_byte(scheduler):
    app_script(
        RELAY, scheduler, "declared", 40 if scheduler == "greedy" else 12, runtime="simulated"
    )


def test_it_keeps_to_the_device_that_was_current_when_it_was_made():
    source = """
        import simulator
        sim = simulator.load()

        def compose(app):
            with sim.on_device(1):
                note = lambda tick: print(sim.device_of(tick.empty(8).ptr))
                operator = pooled(app, "it", "", note, UnboundedAllocator(app), CountCondition(app, 1))
            operator._device = "cuda:0"  # a name that subclasses use
            app.add_operator(operator)

        run(compose, "multi_thread")
    """
    assert app_script(source, runtime="simulated").stdout == "1\n"


def test_the_same_app_is_caught_when_it_copies_on_a_stray_stream():
    result = app_script(RELAY, "greedy", "stray", 1, runtime="simulated", code=None)
    assert "unordered access" in result.stderr


def test_what_is_emitted_reaches_a_cpp_operator(tmp_path):
    source = """
        from holoscan.operators import VideoStreamRecorderOp
        grid = np.arange(200, dtype="uint8").reshape(10, 20)

        def compose(app):
            pool = UnboundedAllocator(app)
            emit = lambda tick: tick.emit({"padded": grid[:, :7], "buffer": pool.from_array(grid), **extra})
            recorder = VideoStreamRecorderOp(app, directory=sys.argv[1], basename="out")
            chain(app, pooled(app, "source", "out", emit, pool, CountCondition(app, 3)), recorder)

        extra = {}
        run(compose)
        recording = open(sys.argv[1] + "/out.gxf_entities", "rb").read()
        print(recording.count(grid.tobytes()), recording.count(grid[:, :7].tobytes()))
        extra = {"count": 3}
        try:
            run(compose)
        except TypeError as error:
            print(error)
    """
    lines = app_script(source, tmp_path).stdout.splitlines()
    assert lines[0] == "3 3"
    assert "'count' is a int" in lines[1]


@pytest.mark.timeout(600)
def test_real_cupy_allocates_from_the_pool():
    real_cupy.runtime_module()
    source = """
        import simulator
        from simulator import real_cupy
        sim = simulator.load()
        real_cupy.install()
        import cupy, numpy as np, holopool
        from holopool.resources import StreamOrderedAllocator
        from support.apps import *

        data, seen = np.arange(1000, dtype="float32"), []

        def compose(app):
            app.pool = pool = StreamOrderedAllocator(app, unknown_readers="trust")

            def source(tick):
                assert cupy.cuda.get_current_stream().ptr == tick.stream
                array, buffer = cupy.asarray(data), tick.empty(1000, "float32")
                assert holopool.record_stream(array[5:], tick.stream)
                buffer.array().set(data)
                pointers = {view.data.ptr for view in (cupy.from_dlpack(buffer), cupy.asarray(buffer))}
                assert pointers == {buffer.ptr}
                tick.emit({"array": array, "buffer": buffer})

            def last(tick):
                temporary = cupy.empty(10)
                seen.extend(np.array_equal(array.get(), data) for array in tick.receive().values())

            for branch in "ab":
                first = pooled(app, f"source {branch}", "out", source, pool, CountCondition(app, 30))
                chain(app, first, pooled(app, f"last {branch}", "in", last, pool))

        stats = run(compose, "event_based").pool.stats()
        assert seen == [True] * 120
        assert cupy.get_default_memory_pool().total_bytes() == stats.in_use == 0
        print({name: held.allocations for name, held in sorted(stats.holders.items())})
    """
    counts = {"last a": 30, "last b": 30, "source a": 60, "source b": 60}
    assert script(source, runtime="simulated").stdout == f"{counts}\n"
