"""Plays the recording of whole/record.py with an allocator of the class that is named."""

import sys

from support.stock import run

from holoscan import resources
from holoscan.core import Operator
from holoscan.operators import VideoStreamReplayerOp

frames = []


class Counter(Operator):
    def setup(self, spec):
        spec.input("in")

    def compute(self, op_input, op_output, context):
        frames.extend(op_input.receive("in") or ())


def compose(app):
    options = {"directory": sys.argv[1], "basename": "clip", "realtime": False}
    allocator = getattr(resources, sys.argv[2])(app, name="pool")
    replayer = VideoStreamReplayerOp(app, name="replayer", allocator=allocator, **options)
    app.add_flow(replayer, Counter(app, name="counter"))


run(compose)
print(len(frames), "frames")
