import sys

import numpy as np

import simulator
from holopool.resources import MemoryManager, StreamOrderedAllocator
from support.apps import chain, pooled, run

from holoscan.conditions import CountCondition

sim = simulator.load()
frames = np.random.default_rng(0).integers(0, 255, (40, 1000), "uint8")


def compose(app):
    pool = StreamOrderedAllocator(
        app, "0B", "64KB", on_exhausted="wait", unknown_readers="trust", dev_id=dev_id
    )
    staging = MemoryManager(app, dev_id=dev_id)
    pending = iter(frames)

    def source(tick):
        streams.add(tick.stream)
        pinned = staging.from_array(next(pending), memory="pinned")
        tick.emit({"frame": pool.from_array(pinned, stream=tick.stream), **extra})

    def copy_input(tick, output):
        streams.add(tick.stream)
        tensor = tick.receive_tensors()["frame"]
        sim.copy(
            output.ptr,
            tensor.ptr if extra else tensor.data,
            1000,
            tick.stream if declared else stray,
        )
        return output

    def last(tick):
        received.append(copy_input(tick, staging.empty(1000, memory="pinned", stream=tick.stream)))

    def relay(tick):
        return tick.emit({"frame": copy_input(tick, tick.empty(1000)), **extra})

    chain(
        app,
        pooled(app, "source", "out", source, pool, CountCondition(app, len(frames))),
        pooled(app, "relay", "in out", relay, pool),
        pooled(app, "last", "in", last, pool),
    )


extra = {"time": 1.5} if sys.argv[4:] else {}
declared, stray = sys.argv[2] == "declared", sim.stream(blocking=False)
for seed in range(int(sys.argv[3])):
    sim.configure(seed)
    received, streams, dev_id = [], set(), seed % 2
    run(compose, sys.argv[1])
    assert np.array_equal([np.asarray(buffer) for buffer in received], frames), seed
    assert len(streams) == 3 and min(streams) > 2, streams
