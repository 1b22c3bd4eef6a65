"""Makes an allocator on an app that is dropped without a run. Then it may run another."""

import gc
import multiprocessing
import os
import signal
import sys
import time

from holopool.resources import BlockMemoryPool, StreamOrderedAllocator
from support.apps import chain, ping, run, sink

from holoscan.core import Application

for in_a_cycle in (False, True):
    app = Application(["app"])
    pool = StreamOrderedAllocator(app)
    pool.empty(8)
    if in_a_cycle:
        pool.app = app
    del app, pool
    gc.collect()

if sys.argv[1] == "pool":
    with multiprocessing.get_context("fork").Pool(2) as workers:
        workers.apply_async(time.sleep, (1000,))
        time.sleep(0.2)
elif sys.argv[1] == "run":

    def compose(app):
        stop = sink(app, lambda message: os.kill(os.getpid(), signal.SIGTERM) or time.sleep(0.3))
        chain(app, ping(app, BlockMemoryPool(app, "system", 1024, 4), 10**9), stop)

    run(compose)
    print("Holoscan stopped the run")
else:
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(5)
