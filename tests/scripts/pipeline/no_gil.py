"""Prints how many frames C++ operators passed on while another thread kept the GIL."""

import ctypes
import time

from holopool.resources import BlockMemoryPool
from support.apps import chain, make_app, ping

from holoscan.conditions import BooleanCondition
from holoscan.operators import PingTensorRxOp


def compose(app):
    app.pool, app.switch = BlockMemoryPool(app, "device", 1024, 2), BooleanCondition(app)
    chain(app, ping(app, app.pool, 10**9, app.switch), PingTensorRxOp(app, name="sink"))


app = make_app(compose)
running = app.run_async()
while not hasattr(app, "switch") or not app.pool.stats().allocations:
    time.sleep(0.01)
before = app.pool.stats().allocations
ctypes.PyDLL(None).usleep(300_000)  # which keeps the GIL
print(app.pool.stats().allocations - before, sorted(app.pool.stats().holders))
app.switch.disable_tick()
running.result()
