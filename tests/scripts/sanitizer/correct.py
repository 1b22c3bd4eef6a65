"""Habits that look like bugs, and are none. The argument is a scheduler."""

import sys
from collections import deque

import numpy as np

from support.apps import chain, forwarder, plain, run, sink

from holoscan.conditions import CountCondition
from holoscan.core import Tensor
from holoscan.gxf import Entity
from holoscan.resources import BlockMemoryPool

FRAMES, history, cache, numbers = 256, deque(maxlen=20), {}, iter(range(10**6))


def padded(rows, as_a_view, flat=False):
    frame = np.empty((rows, 2048), "uint8")
    frame[:, :1500] = 1
    return frame[:, :1500] if as_a_view else frame.ravel() if flat else frame


def with_scratch():
    scratch = np.empty(100_000)
    scratch[:10] = 1
    return np.ones(2000) + scratch[:10].sum()


def partly_filled():
    points = np.empty((1000, 3))
    points[:300] = 1
    return points[:300]


def from_a_cache():
    number = next(numbers) % 30
    return cache.setdefault(number, np.full(4096, number, "uint8"))


def compose(app):
    def source(name, make, late=None):
        def compute(op_input, op_output, context):
            op_output.emit({"": (frame := make())}, "out")
            if late:
                frame.fill(1)

        return plain(app, name, "out", compute, CountCondition(app, FRAMES))

    def in_place(op_input, op_output, context):
        np.asarray((message := op_input.receive("in"))[""])[...] += 1
        op_output.emit(message, "out")

    def as_an_entity(op_input, op_output, context):
        (entity := Entity(context)).add(Tensor.as_tensor(np.ones(4096)), "")
        op_output.emit(entity, "out")

    values, exact = iter(range(FRAMES)), BlockMemoryPool(app, 2, 4096, 1)
    sources = [
        source("scratch", with_scratch),
        source("view", lambda: padded(30, True)),
        source("pitched", lambda: padded(2, False)),
        source("flat", lambda: padded(30, False, flat=True)),
        source("points", partly_filled),
        source("cache", from_a_cache),
        source("every_value", lambda: np.full(4096, next(values), "uint8")),
        source("filled_after_the_emit", lambda: np.empty(4096, "uint8"), late=True),
        source("one_block", lambda: exact.zeros(4096).array()),
        plain(app, "entity", "out", as_an_entity, CountCondition(app, FRAMES)),
    ]
    for each in sources:
        app.add_flow(each, sink(app, name=f"{each.name}_sink"))
    chain(
        app,
        source("camera", lambda: np.zeros(4096, "uint8")),
        adds := plain(app, "in_place", "in out", in_place),
        sink(app, history.append, name="history"),
    )
    app.add_flow(
        adds, sink(app, lambda message: np.asarray(message[""]).copy().fill(3), name="copies")
    )

    def viewed(name, *sources):
        for each in sources:
            app.add_flow(each, sink(app, name=f"{name}_{each.name}"))

    # The mask is made first, so its join may work in place.
    def overlay(op_input, op_output, context):
        np.asarray(op_input.receive("in")[""])[...] += np.asarray(op_input.receive("in2")[""])

    def mask(op_input, op_output, context):
        op_output.emit({"": np.asarray(op_input.receive("in")[""]) // 2}, "out")

    top, join = source("top", lambda: np.ones(4096, "uint8")), plain(app, "join", "in in2", overlay)
    for middle, port in (
        (forwarder(app, "passes"), "in"),
        (plain(app, "mask", "in out", mask), "in2"),
    ):
        app.add_flow(top, middle)
        app.add_flow(middle, join, {("out", port)})

    def split(op_input, op_output, context):
        frame = np.ones((64, 128), "uint8")
        op_output.emit(frame[:, :64], "out"), op_output.emit(frame[:, 64:], "out2")

    stereo = plain(app, "stereo", "out out2", split, CountCondition(app, FRAMES))
    for name in ("left", "viewer"):
        app.add_flow(stereo, sink(app, name=name), {("out", "in")})
    app.add_flow(stereo, sink(app, lambda half: half.fill(2), "right"), {("out2", "in")})

    def sender(name, make, frames=FRAMES):
        return plain(
            app, name, "out", lambda _, out, c: out.emit(make(), "out"), CountCondition(app, frames)
        )

    sizes = iter(range(2000, 10**6, 500))
    viewed("growing", sender("larger", lambda: np.ones(next(sizes), "uint8")))
    labels = sender("labels", lambda: {"id": 1, "labels": np.array(["a"] * 200, object)})
    large = sender("large", lambda: np.ones(33 * 2**20, "uint8"), frames=2)
    viewed("one", labels, large), viewed("other", labels, large)


run(compose, sys.argv[1])
