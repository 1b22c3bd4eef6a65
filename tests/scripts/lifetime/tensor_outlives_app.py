import gc
import os
import sys

import numpy as np

import simulator
from holopool.resources import BlockMemoryPool
from support.apps import chain, ping, pooled, run, sink

from holoscan.conditions import CountCondition

data = np.arange(200, dtype="uint8")


def compose(app):
    pool = BlockMemoryPool(app, "device" if on_device else "system", 256, 4)

    def emit(tick):
        return tick.emit({"tensor": pool.from_array(data, stream=tick.stream)})

    if sys.argv[1] == "cpp":
        source = ping(app, pool, 2, size=200)
    else:
        source = pooled(app, "source", "out", emit, pool, CountCondition(app, 2))

    def keep(message):
        if sys.argv[1] == "cpp":  # it leaves its tensors unwritten
            pool.copy(message["tensor"].data, data)
        kept.append(message)

    chain(app, source, sink(app, keep))


kept, on_device = [], "LD_PRELOAD" in os.environ
run(compose)
gc.collect()
tensor = kept[-1]["tensor"]
read = simulator.load().read(tensor.data, 200) if on_device else np.asarray(tensor).tobytes()
assert read == data.tobytes()
if sys.argv[2] == "drop":
    del tensor, kept
    gc.collect()
