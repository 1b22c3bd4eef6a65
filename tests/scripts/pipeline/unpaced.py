"""Arguments: how many stages, how the frames are made, and the size that the pool starts with.

Prints the most frames that the pool reserved, and the most that were in use.
"""

import sys

import numpy as np

from holopool.resources import StreamOrderedAllocator
from support.apps import chain, plain, pooled, run

from holoscan.conditions import CountCondition

SHAPE = (1080, 1920, 3)
stages, style, initial = int(sys.argv[1]), sys.argv[2], sys.argv[3]


def stage(app, name, ports, *conditions):
    def process(tick):
        frame = tick.receive_tensors() if "in" in ports else None
        if "out" in ports:
            tick.emit({"frame": tick.empty(SHAPE)})
        del frame

    def compute(op_input, op_output, context):
        frame = np.asarray(op_input.receive("in")["frame"]) if "in" in ports else None
        if "out" in ports:
            passes_a_view = style == "views" and frame is not None
            result = frame[:] if passes_a_view else np.asarray(app.pool.empty(SHAPE))
            op_output.emit({"frame": result}, "out")

    if style == "pooled":
        return pooled(app, name, ports, process, app.pool, *conditions)
    return plain(app, name, ports, compute, *conditions)


def compose(app):
    app.pool = StreamOrderedAllocator(app, initial, "4GB")
    between = [stage(app, f"stage{number}", "in out") for number in range(stages - 2)]
    source = stage(app, "source", "out", CountCondition(app, 300))
    chain(app, source, *between, stage(app, "sink", "in"))


stats = run(compose).pool.stats()
print(stats.peak_reserved / np.prod(SHAPE), stats.peak_in_use / np.prod(SHAPE))
