"""A camera, a filter and a display, for `--fail-on` and `compare`. Arguments are `key=value`."""

import os
import sys
import time
from collections import deque
from contextlib import suppress

import numpy as np

from support.apps import chain, forwarder, plain, run, sink

from holoscan.conditions import CountCondition

given = dict(each.split("=", 1) for each in sys.argv[1:])
xp = __import__(given.get("library", "numpy"))
frame_size, scratch_size = (int(given.get(key, 2**18)) for key in ("frame", "scratch"))
kept, tables, number = deque(maxlen=int(given.get("keeps", 0))), [], 0
sent = deque(maxlen=int(given.get("camera_keeps", 0)))


def capture(op_input, op_output, context):
    frame = xp.ones(frame_size, "uint8")
    sent.append(frame)
    op_output.emit(frame if "objects" in given else {"": frame}, "out")


def smooth(op_input, op_output, context):
    global number
    number += 1
    message = op_input.receive("in")
    kept.extend([message] * (number % int(given.get("every", 1)) == 0))
    del message
    assert number != int(given.get("raises_in", 0))
    for _ in range(int(given.get("passes", 1))):
        xp.ones(scratch_size, "uint8")
    if number == int(given.get("table_in", 0)):
        tables.append(xp.empty(2**25, "uint8"))  # the table
    if number == int(given.get("fails_in", 0)):
        with suppress(MemoryError):
            xp.empty(2**50, "uint8")  # too much
    if number in map(int, given.get("bursts_in", "0").split(",")):
        np.ones(2**27, "uint8")
        time.sleep(1.6)  # longer than idle memory is kept
    if number == int(given.get("exits_in", 0)):
        os._exit(0)
    op_output.emit({"": xp.ones(4096, "uint8")}, "out")


def compose(app):
    camera = plain(app, "camera", "out", capture, CountCondition(app, int(given.get("frames", 30))))
    stage = plain(
        app, given.get("name", "filter"), "in out", smooth, capacity=int(given.get("queue", 0))
    )
    added = [forwarder(app, given["adds"])] if "adds" in given else []
    chain(app, camera, stage, *added, sink(app, name="display"))
    if "objects" in given:
        app.add_flow(camera, sink(app, name="viewer"))


with suppress(AssertionError):
    run(compose, given.get("scheduler", "greedy"))
sys.exit(int(given.get("code", 0)))
