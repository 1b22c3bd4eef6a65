"""A camera and its sink, beside an operator that is slow to start or never does.

Arguments: the case, and the scheduler. A slow one's first tick lasts until the camera's frames have
arrived, and the script prints whether they did.
"""

import sys
import threading

import numpy as np

from support.apps import chain, plain, run, sink

from holoscan.conditions import BooleanCondition, CountCondition
from holoscan.core import ConditionType, IOSpec, Operator

FRAMES = 30
case, scheduler = sys.argv[1:]
arrived = threading.Semaphore(0)


def wait_for_the_camera(*_):
    print(all(arrived.acquire(timeout=20) for _ in range(FRAMES)))


class Camera(Operator):
    def setup(self, spec):
        spec.output("out")
        spec.output("copy").condition(ConditionType.NONE)

    def compute(self, op_input, op_output, context):
        for port in ("out", "copy")[: 1 + (case == "switched off")]:
            op_output.emit({"": np.ones(4096)}, port)


class Recorder(Operator):
    def setup(self, spec):
        spec.input("in").connector(IOSpec.ConnectorType.DOUBLE_BUFFER, capacity=1, policy=0)

    def compute(self, op_input, op_output, context):
        op_input.receive("in")


def add_the_slow_branch(app):
    is_the_source = case == "slow source"
    work = wait_for_the_camera if is_the_source else lambda _, out, __: out.emit(1, "out")
    source = plain(app, "source", "out", work, CountCondition(app, 1))
    chain(app, source, sink(app, wait_for_the_camera, "model"))


def compose(app):
    if case in ("slow source", "slow stage"):
        add_the_slow_branch(app)
    camera = Camera(app, CountCondition(app, FRAMES), name="camera")
    app.add_flow(camera, sink(app, lambda _: arrived.release()), {("out", "in")})
    if case == "slow stage, added later":
        add_the_slow_branch(app)
    if case == "switched off":
        recorder = Recorder(app, BooleanCondition(app, enable_tick=False), name="recorder")
        app.add_flow(camera, recorder, {("copy", "in")})


run(compose, scheduler)
