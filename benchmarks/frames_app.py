"""An app that prints what its frames cost. Only "pooled" knows of holopool.

Arguments: "plain", "premade", "pooled" or "temporaries"; "numpy" or "cupy"; one of SHAPES, or a
size in KB; the frames in a turn; and the number of turns.

After each turn it prints a line, and waits for one. The line has the microseconds between frames,
and a frame's context switches and CUDA calls. A 4 KB frame goes from a source to a sink. Any other
is doubled into another on the way.
"""

import importlib
import itertools
import json
import resource
import sys
import time

import numpy as np

way, library, size, frames, turns = *sys.argv[1:4], *map(int, sys.argv[4:])
if way == "pooled":
    from holopool.operators import PooledOperator as Operator
    from holopool.resources import StreamOrderedAllocator
else:
    from holoscan.core import Operator

from holoscan.conditions import CountCondition  # noqa: E402
from holoscan.core import Application  # noqa: E402

xp = importlib.import_module(library)
SHAPES = {"4 KB": (32, 32), "1080p": (1080, 1920, 3), "4K": (2160, 3840, 3)}
SHAPE = SHAPES.get(size) or (int(size.removesuffix(" KB")), 256)
WARM_UP, starts, switches = 1 + frames // 5, [], []
TURN = WARM_UP + frames + 1


def cuda_calls():
    """Since the last call. Only the simulator counts them."""
    if simulator := sys.modules.get("simulator"):
        return sum(n for name, n in simulator.load().take_counts().items() if name[:2] == "cu")
    return None


def begin_frame():
    if len(starts) in (WARM_UP - 1, TURN - 1):
        usage = resource.getrusage(resource.RUSAGE_SELF)
        switches.append(usage.ru_nvcsw + usage.ru_nivcsw)
    starts.append(time.perf_counter())
    if len(starts) == TURN:
        each, calls = (switches[-1] - switches[-2]) / (TURN - WARM_UP), cuda_calls()
        times = list(1e6 * np.diff(starts[WARM_UP:]))
        input(json.dumps([times, each, calls and calls / TURN]) + "\n")
        starts.clear()


def frame_maker():
    if way != "premade":
        return lambda: xp.empty(SHAPE, "float32")
    return itertools.repeat(xp.ones(SHAPE, "float32")).__next__


def first_value(frame):
    return frame.item(0) if xp is np else frame.ravel()[0].item()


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
        frame = xp.asarray(op_input.receive("in")["frame"])
        if way == "temporaries":
            sum([frame * weight for weight in range(4)])
        op_output.emit({"frame": xp.multiply(frame, 2, out=self.new_frame())}, "out")


class Sink(Operator):
    def setup(self, spec):
        spec.input("in")

    def plain(self, op_input, op_output, context):
        assert first_value(xp.asarray(op_input.receive("in")["frame"]))

    def process(self, tick):
        assert first_value(tick.receive()["frame"])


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
