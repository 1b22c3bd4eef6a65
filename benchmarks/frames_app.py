"""An app that prints the microseconds between its frames. Only "pooled" knows of holopool.

Arguments: "plain", "premade", "pooled" or "temporaries"; one of SHAPES, or a size in KB; the
frames in a turn; and the number of turns.

After each turn it prints a line, and waits for one. A 4 KB frame goes from a
source to a sink. Any other is doubled into another on the way.
"""

import itertools
import json
import sys
import time

import numpy as np

way, size, frames, turns = *sys.argv[1:3], *map(int, sys.argv[3:])
if way == "pooled":
    from holopool.operators import PooledOperator as Operator
    from holopool.resources import StreamOrderedAllocator
else:
    from holoscan.core import Operator

from holoscan.conditions import CountCondition  # noqa: E402
from holoscan.core import Application  # noqa: E402

SHAPES = {"4 KB": (32, 32), "1080p": (1080, 1920, 3), "4K": (2160, 3840, 3)}
SHAPE = SHAPES.get(size) or (int(size.removesuffix(" KB")), 256)
WARM_UP, starts = 1 + frames // 5, []
TURN = WARM_UP + frames + 1


def begin_frame():
    starts.append(time.perf_counter())
    if len(starts) == TURN:
        input(json.dumps(list(1e6 * np.diff(starts[WARM_UP:]))) + "\n")
        starts.clear()


def frame_maker():
    if way != "premade":
        return lambda: np.empty(SHAPE, "float32")
    return itertools.repeat(np.ones(SHAPE, "float32")).__next__


class Source(Operator):
    def setup(self, spec):
        spec.output("out")
        self.new_frame = frame_maker()

    def plain(self, op_input, op_output, context):
        begin_frame()
        frame = self.new_frame()
        frame.fill(1)
        op_output.emit({"frame": frame}, "out")

    def process(self, tick):
        begin_frame()
        frame = tick.empty(SHAPE, "float32")
        frame.array().fill(1)
        tick.emit({"frame": frame})


class Gain(Operator):
    def setup(self, spec):
        spec.input("in")
        spec.output("out")
        self.new_frame = frame_maker()

    def plain(self, op_input, op_output, context):
        frame = np.asarray(op_input.receive("in")["frame"])
        if way == "temporaries":
            sum([frame * weight for weight in range(4)])
        op_output.emit({"frame": np.multiply(frame, 2, out=self.new_frame())}, "out")


class Sink(Operator):
    def setup(self, spec):
        spec.input("in")

    def plain(self, op_input, op_output, context):
        assert np.asarray(op_input.receive("in")["frame"]).item(0)

    def process(self, tick):
        assert tick.receive()["frame"].item(0)


class App(Application):
    def compose(self):
        pool = {"allocator": StreamOrderedAllocator(self)} if way == "pooled" else {}
        source = Source(self, CountCondition(self, turns * TURN), **pool)
        middle = [] if size == "4 KB" else [Gain(self)]
        for pair in itertools.pairwise([source, *middle, Sink(self, **pool)]):
            self.add_flow(*pair)


for kind in () if way == "pooled" else (Source, Gain, Sink):
    kind.compute = kind.plain
App(["python", "app"]).run()
