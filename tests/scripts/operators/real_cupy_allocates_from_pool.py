import simulator
from support.apps import chain, pooled, run

from holoscan.conditions import CountCondition

sim = simulator.load()
import cupy
import numpy as np

import holopool
from holopool.resources import StreamOrderedAllocator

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
        cupy.empty(10)
        seen.extend(np.array_equal(array.get(), data) for array in tick.receive().values())

    for branch in "ab":
        first = pooled(app, f"source {branch}", "out", source, pool, CountCondition(app, 30))
        chain(app, first, pooled(app, f"last {branch}", "in", last, pool))


stats = run(compose, "event_based").pool.stats()
assert seen == [True] * 120
assert cupy.get_default_memory_pool().total_bytes() == stats.in_use == 0
print({name: held.allocations for name, held in sorted(stats.holders.items())})
