"""Runs many sources. Prints the frames that arrived, and the forecasts made.

Arguments: the scheduler; the shape; how many sources; and perhaps how many of them are small. The
others' frames are of 8 MB. Each source has a sink of its own if they are "apart", and a stage
before that which makes the frame from a small packet if they are "decoded". Or all are "joined".
"""

import sys
from unittest.mock import patch

import numpy as np

from holopool._backpressure.forecast import Situation
from support.apps import run
from support.stock import stage

from holoscan.conditions import CountCondition

scheduler, shape, sources, small = *sys.argv[1:3], int(sys.argv[3]), int(sys.argv[-1])
received = []


def maker_of(size):
    return lambda *_: np.ones(size, "uint8")


def compose(app):
    def sink(name, inputs):
        return stage(app, name, lambda *got: received.append(len(got)), inputs=inputs, sends=False)

    ports = [f"in{number}" for number in range(sources)]
    join = sink("join", ports) if shape == "joined" else None
    for number, port in enumerate(ports):
        make = maker_of(4096 if number < small else 2**23)
        first = maker_of(4096) if shape == "decoded" else make
        last = stage(app, f"source{number}", first, CountCondition(app, 15), inputs=())
        if shape == "decoded":
            app.add_flow(last, last := stage(app, f"decoder{number}", make))
        app.add_flow(last, join or sink(f"sink{number}", [port]), {("out", port)})


with patch.object(Situation, "forecast", autospec=True, side_effect=Situation.forecast) as counted:
    run(compose, scheduler)
print(sum(received), counted.call_count)
