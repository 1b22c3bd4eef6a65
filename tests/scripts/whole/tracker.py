"""A stage keeps its latest frames, and works on a stream of its own."""

from collections import deque

import cupy
import numpy as np

from support.stock import changed, printer, run, stage

from holoscan.conditions import CountCondition

dice = np.random.default_rng(5)
history, stream = deque(maxlen=5), cupy.cuda.Stream()


def track(frame):
    with stream:
        history.append(cupy.asarray(np.asarray(frame)))
        return changed(history[0]).get()


def compose(app):
    def camera():
        return dice.integers(0, 255, (600, 800), "uint16")

    source = stage(app, "camera", camera, CountCondition(app, 20), inputs=())
    app.add_flow(source, middle := stage(app, "track", track))
    app.add_flow(middle, printer(app, np.asarray))


run(compose)
