"""Writes to frames that were sent, each in a branch that is named for whether it is a bug.

Arguments: "numpy" or "cupy"; "tensors" or "objects", for how frames are sent; and a scheduler.
"""

import itertools
import queue
import sys
from collections import deque

from support.apps import chain, forwarder, plain, run, sink

from holoscan.conditions import CountCondition
from holoscan.core import IOSpec, Operator
from holoscan.decorator import create_op

(library, form, scheduler), FRAMES, SIZE = sys.argv[1:], 12, 4096
xp = __import__(library)


def packed(frame):
    return {"frame": frame} if form == "tensors" else frame


def unpacked(message):
    return xp.asarray(message["frame"]) if form == "tensors" else message


class Camera(Operator):
    """It refills `ring` buffers in turn, or with none makes a new one for each frame."""

    def __init__(self, app, name, ring=0, made="in start"):
        self.size, self.made, self.ring, self.number = ring, made, [], 0
        super().__init__(app, CountCondition(app, FRAMES), name=name)

    def setup(self, spec):
        spec.output("out")

    def start(self):
        if self.made == "in start":
            self.ring = [xp.empty(SIZE, "uint8") for _ in range(self.size)]
        elif self.made == "as one array":
            self.ring = list(xp.empty((self.size, SIZE), "uint8"))

    def compute(self, op_input, op_output, context):
        if len(self.ring) < self.size:
            self.ring.append(xp.empty(SIZE, "uint8"))
        frame = self.ring[self.number % self.size] if self.size else xp.empty(SIZE, "uint8")
        self.number += 1
        frame.fill(self.number)
        op_output.emit(packed(frame), "out")


class Batcher(Operator):
    def setup(self, spec):
        spec.input("in", size=IOSpec.IOSize(4))

    def compute(self, op_input, op_output, context):
        op_input.receive("in")


def keeper(app, name, frames=1):
    kept = deque(maxlen=frames)
    return sink(app, lambda message: kept.append(unpacked(message)), f"{name}_keeper")


def diamond(app, name, detect):
    def draw(op_input, op_output, context):
        op_input.receive("in2")
        unpacked(op_input.receive("in"))[0] = 0

    camera, overlay = Camera(app, f"{name}_camera"), plain(app, name, "in in2", draw)
    app.add_flow(camera, detect)
    app.add_flow(camera, overlay, {("out", "in")})
    app.add_flow(detect, overlay, {("out", "in2")})


def detector(app, name, keeps, part=slice(None)):
    kept = deque(maxlen=keeps)

    def compute(op_input, op_output, context):
        kept.append(unpacked(op_input.receive("in"))[part])
        op_output.emit(0, "out")

    return plain(app, name, "in out", compute)


@create_op(inputs="frame", outputs="out", cast_tensors=False)
def decorated(frame):
    return 1


def with_a_free_list(app):
    free, numbers = queue.LifoQueue(), itertools.count()

    def send(op_input, op_output, context):
        frame = xp.empty(SIZE, "uint8") if free.empty() else free.get()
        frame.fill(next(numbers))
        op_output.emit(frame, "out")

    source = plain(app, "right_free_list", "out", send, CountCondition(app, FRAMES))
    app.add_flow(source, sink(app, free.put, "returns"))


def with_a_crop(app, name, written):
    image, numbers, kept = [], itertools.count(1), list(range(50_000))

    def send(op_input, op_output, context):
        image.extend(xp.zeros((64, 64), "uint8") for _ in range(not image))
        image[0][written] = next(numbers)
        op_output.emit(packed(image[0][8:56, 8:32]), "out")

    source = plain(app, name, "out", send, CountCondition(app, FRAMES))
    app.add_flow(source, sink(app, lambda it: kept.append(unpacked(it)), f"{name}_keeper"))


def compose(app):
    with_a_crop(app, "wrong_crop", (slice(20, 24), slice(20, 24)))
    with_a_crop(app, "right_beside_a_crop", (slice(20, 24), slice(40, 44)))
    diamond(app, "right_overlay", detector(app, "detect", keeps=0))
    diamond(app, "right_after_a_function", decorated(app, name="function"))
    diamond(app, "right_elsewhere", detector(app, "half", keeps=1, part=slice(2048, None)))
    diamond(app, "wrong_overlay", detector(app, "tracker", keeps=1))
    for name, ring, made, kept in (
        ("wrong_from_start", 1, "in start", 1),
        ("wrong_from_a_tick", 1, "in a tick", 1),
        ("wrong_short_ring", 3, "as one array", 3),
        ("wrong_ring_with_threads", 4, "in start", 3),
        ("right_ring", 5, "in start", 3),
        ("right_ring_in_one_array", 5, "as one array", 3),
    ):
        app.add_flow(Camera(app, name, ring, made), keeper(app, name, kept))
    chain(app, Camera(app, "wrong_far", 1), forwarder(app, "passes"), keeper(app, "far"))
    app.add_flow(Camera(app, "wrong_queued", 1), Batcher(app, name="batcher"))
    app.add_flow(Camera(app, "wrong_with_threads", 1), sink(app, name="prompt"))
    app.add_flow(Camera(app, "right_pair", 2), sink(app, name="also_prompt"))
    with_a_free_list(app)


run(compose, scheduler)
