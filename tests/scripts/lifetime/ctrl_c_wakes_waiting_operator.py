import os
import signal
import sys
import threading
import time

from holopool.resources import BlockMemoryPool
from support.apps import chain, converting, pooled, run, sink


def compose(app):
    pool = BlockMemoryPool(app, "device", 1024, 1, on_exhausted="wait", wait_timeout=1000)
    app.held = pool.empty(1)
    threading.Thread(target=interrupt, args=(pool,)).start()
    if sys.argv[2] == "cpp":
        chain(app, *converting(app, pool, 1, pixels=8), sink(app))
    else:
        app.add_operator(pooled(app, "waiter", "", lambda tick: tick.empty(1), pool))


def interrupt(pool):
    while not pool.stats().waits:
        time.sleep(0.01)
    time.sleep(0.2)  # Holoscan refuses an interrupt until it has marked the run as started
    os.kill(os.getpid(), signal.SIGINT)


try:
    run(compose, sys.argv[1])
except KeyboardInterrupt:
    time.sleep(0.01)  # a second KeyboardInterrupt would land here
