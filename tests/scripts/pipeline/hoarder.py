"""A source fans out to one that keeps every frame, and one that keeps two.

Arguments: the scheduler, what is kept, and whether a relay that passes on views comes between.
"""

import sys
from collections import deque

import numpy as np

from holopool import OutOfMemoryError
from holopool.resources import BlockMemoryPool
from support.apps import plain, run, sink

from holoscan.conditions import CountCondition

scheduler, form, route = sys.argv[1:]
convert = {"tensor": lambda tensor: tensor, "array": np.asarray, "dlpack": np.from_dlpack}[form]


def compose(app):
    pool = BlockMemoryPool(app, "system", 1024, 20, on_exhausted="wait", wait_timeout=0.3)

    def send(op_input, op_output, context):
        op_output.emit({"": np.asarray(pool.empty(1024))}, "out")

    def relay(op_input, op_output, context):
        op_output.emit({"": np.asarray(op_input.receive("in")[""])[:]}, "out")

    last = plain(app, "source", "out", send, CountCondition(app, 99))
    if route == "relayed":
        app.add_flow(last, last := plain(app, "relay", "in out", relay))
    for name, frames in kept.items():
        app.add_flow(last, sink(app, lambda got, to=frames: to.append(convert(got[""])), name))


kept = {"keeps two": deque(maxlen=2), "keeps all": []}
try:
    run(compose, scheduler)
except OutOfMemoryError as error:
    print(error.holders)
