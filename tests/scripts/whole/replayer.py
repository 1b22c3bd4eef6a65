"""A recording, played with no allocator, and a plain operator that looks at it."""

import sys

import cupy
import numpy as np

from support.stock import printer, run

from holoscan.operators import VideoStreamReplayerOp


def compose(app):
    options = {"directory": sys.argv[1], "basename": "clip", "realtime": False}
    replayer = VideoStreamReplayerOp(app, name="replayer", **options)
    app.add_flow(replayer, printer(app, lambda frame: np.asarray(cupy.asarray(frame).get())))


run(compose)
