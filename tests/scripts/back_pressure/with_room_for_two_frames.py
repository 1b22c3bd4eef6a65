import sys

import numpy as np

from holopool.resources import BufferAvailableCondition, StreamOrderedAllocator
from support.allocators import KB
from support.apps import chain, pooled, run, sink

from holoscan.conditions import CountCondition


def compose(app):
    app.pool = pool = StreamOrderedAllocator(app, "128KB", "128KB")
    numbers = iter(range(5000))

    def emit(tick):
        frame = tick.empty(16 * KB, "int32")
        frame.array().data[0] = next(numbers)
        tick.emit({"frame": frame})

    conditions = CountCondition(app, 5000), BufferAvailableCondition(app, pool, "64KB")

    def note(message):
        return seen.append(int(np.asarray(message["frame"])[0]))

    chain(app, pooled(app, "source", "out", emit, pool, *conditions), sink(app, note, capacity=50))


seen = []
stats = run(compose, sys.argv[1]).pool.stats()
assert seen == list(range(5000))
assert (stats.failures, stats.peak_reserved) == (0, 128 * KB)
