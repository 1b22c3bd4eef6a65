"""Makes the recording that replayer.py plays."""

import sys

import cupy
import numpy as np

from support.stock import run, stage

from holoscan.conditions import CountCondition
from holoscan.operators import VideoStreamRecorderOp

dice = np.random.default_rng(0)


def compose(app):
    def frame():
        return cupy.asarray(dice.integers(0, 255, (480, 640, 3), "uint8"))

    camera = stage(app, "camera", frame, CountCondition(app, 12), inputs=())
    app.add_flow(camera, VideoStreamRecorderOp(app, directory=sys.argv[1], basename="clip"))


run(compose)
