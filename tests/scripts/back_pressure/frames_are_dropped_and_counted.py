import sys
import threading
from datetime import timedelta

import numpy as np

from holopool.resources import BlockMemoryPool
from support.apps import chain, pooled, run, sink

from holoscan.conditions import CountCondition, PeriodicCondition


def compose(app):
    pool, numbers = BlockMemoryPool(app, "system", 1024, 4), iter(range(300))

    def emit(tick):
        number, frame = next(numbers), tick.empty_or_drop(1, "int32")
        if frame is not None:
            frame.array().data[0] = number
            tick.emit({"frame": frame})

    conditions = CountCondition(app, 300), PeriodicCondition(app, timedelta(milliseconds=10))
    app.source = pooled(app, "camera", "out", emit, pool, *conditions)
    chain(app, app.source, sink(app, stall_at_first, capacity=50))


def stall_at_first(message):
    seen.append(int(np.asarray(message["frame"])[0]))
    if len(seen) <= 4:
        threading.Timer(2, message.clear).start()


seen = []
dropped = run(compose, sys.argv[1]).source.dropped_frames
assert dropped > 20 and len(seen) + dropped == 300, dropped
assert seen == sorted(seen)
assert seen[-1] > 280
