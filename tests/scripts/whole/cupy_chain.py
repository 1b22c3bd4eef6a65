"""Plain operators that upload a frame, work on it with CuPy, and download it."""

import cupy
import numpy as np

from support.stock import changed, printer, run, stage

from holoscan.conditions import CountCondition

dice = np.random.default_rng(1)


def camera():
    return cupy.asarray(dice.integers(0, 255, (720, 960), "uint32"))


def enhance(frame):
    return changed(changed(cupy.asarray(frame)))


def compose(app):
    source = stage(app, "camera", camera, CountCondition(app, 20), inputs=())
    app.add_flow(source, middle := stage(app, "enhance", enhance))
    app.add_flow(middle, printer(app, lambda frame: cupy.asarray(frame).get()))


run(compose)
