import sys
import time

from holopool.resources import BlockMemoryPool, BufferAvailableCondition
from support.apps import chain, ping, pooled, run, sink


def compose(app):
    pool = BlockMemoryPool(app, "system", 1024, 3, on_exhausted="wait")

    def stage(tick):
        tick.receive_tensors()
        tick.emit({"frame": tick.empty(1024)})
        time.sleep(0.001)

    own = [BufferAvailableCondition(app, pool, 1024)] if sys.argv[2] == "True" else []
    chain(
        app,
        ping(app, pool, 200, BufferAvailableCondition(app, pool, 1024)),
        pooled(app, "stage", "in out", stage, pool, *own, capacity=50),
        sink(app, lambda message: seen.append(1)),
    )


seen = []
run(compose, sys.argv[1])
print(len(seen))
