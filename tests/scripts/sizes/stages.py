"""A chain of plain operators, with pools that the test describes. It prints the frames that arrive.

Arguments: Python for the list of pools, Python for the keywords of `compose`, and a config file.
"""

import sys
import time
from collections import deque

import numpy as np

from holopool import resources as ours
from support.allocators import KB, MB
from support.apps import chain, plain, run, sink

from holoscan import conditions, resources

arrived = []


def compose(app, sizes=(64 * KB, MB), frames=40, keeps=0, condition=None, pause=0, **_):
    history = deque(maxlen=keeps)

    def stage(place, pool):
        def compute(op_input, op_output, context):
            received = place and op_input.receive("in")
            frame = pool.empty(sizes[place]) if pool else np.empty(sizes[place], "uint8")
            frame = frame.array() if pool else frame
            frame.fill(place)
            op_output.emit({"": frame}, "out")
            del received

        return compute

    def consume(message):
        history.append(message)
        arrived.append(True)
        time.sleep(pause)

    names = vars(resources) | vars(conditions) | vars(ours) | {"app": app, "KB": KB, "MB": MB}
    pools = eval(sys.argv[1], names)
    first = [conditions.CountCondition(app, frames)]
    first += [eval(condition, names | {"pool": pools[0]})] if condition else []
    operators = [
        plain(
            app,
            ("camera", "filter", f"stage{place}")[min(place, 2)],
            "in out" if place else "out",
            stage(place, pool),
            *([] if place else first),
            capacity=options.get("capacity"),
        )
        for place, pool in enumerate(pools)
    ]
    for operator, pool in zip(operators, pools, strict=True):
        operator.pool = pool
    chain(app, *operators, sink(app, consume, capacity=options.get("capacity")))


options = eval(f"dict({sys.argv[2]})")
run(lambda app: compose(app, **options), options.get("scheduler", "greedy"), *sys.argv[3:])
print(len(arrived), "frames")
