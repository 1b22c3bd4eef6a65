"""A NumPy camera, FormatConverterOp on an UnboundedAllocator, and a CuPy consumer."""

import cupy
import numpy as np

from support.stock import changed, printer, run, stage

from holoscan.conditions import CountCondition
from holoscan.operators import FormatConverterOp
from holoscan.resources import UnboundedAllocator

dice = np.random.default_rng(2)


def compose(app):
    def camera():
        return dice.integers(0, 255, (360, 480, 3), "uint8")

    source = stage(app, "camera", camera, CountCondition(app, 12), inputs=())
    convert = FormatConverterOp(
        app, pool=UnboundedAllocator(app), out_dtype="float32", name="convert"
    )
    app.add_flow(source, convert)
    app.add_flow(convert, printer(app, lambda frame: changed(cupy.asarray(frame)).get()))


run(compose)
