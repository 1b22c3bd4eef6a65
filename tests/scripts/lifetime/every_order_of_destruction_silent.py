import gc
import itertools
import threading

import simulator
from holopool.resources import StreamOrderedAllocator

from holoscan.core import Application

sim = simulator.load()
for order in [*itertools.permutations(["stream", "pool", "buffers"]), ()]:
    app, stream = Application(["app"]), sim.stream()
    pool = StreamOrderedAllocator(app)
    buffer = pool.zeros(100, stream=stream)
    objects = {"stream": stream, "pool": (app, pool), "buffers": (buffer, buffer.__dlpack__())}
    del app, stream, pool, buffer
    for name in order:
        del objects[name]
        gc.collect()
    assert not order or sim.library.simLiveObjects() == 0, order
threading.Thread(
    target=lambda: [objects["pool"][1].empty(9) for _ in iter(int, 1)], daemon=True
).start()
