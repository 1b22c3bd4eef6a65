"""One frame goes to two stages, and a join takes both results."""

import cupy
import numpy as np

from support.stock import changed, printer, run, stage

from holoscan.conditions import CountCondition

dice = np.random.default_rng(3)


def compose(app):
    def camera():
        return cupy.asarray(dice.random((512, 512), "float32"))

    source = stage(app, "camera", camera, CountCondition(app, 20), inputs=())
    overlay = printer(app, lambda frame: cupy.asarray(frame).get(), inputs=("mask", "crop"))
    for name, rows in (("mask", 512), ("crop", 200)):
        branch = stage(app, name, lambda frame, rows=rows: changed(cupy.asarray(frame)[:rows]))
        app.add_flow(source, branch)
        app.add_flow(branch, overlay, {("out", name)})


run(compose)
