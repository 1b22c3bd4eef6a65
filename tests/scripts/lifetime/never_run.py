"""Makes an allocator on an app that is dropped without a run. Then it may run another."""

import gc
import itertools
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

    def terminate_once(message):
        if next(frames) == 0:
            time.sleep(0.5)  # Holoscan refuses an interrupt until it has marked the run as started
            os.kill(os.getpid(), signal.SIGTERM)

    def compose(app):
        pool = BlockMemoryPool(app, "system", 1024, 4, on_exhausted="wait")
        chain(app, ping(app, pool, 10**9), sink(app, terminate_once))

    frames = itertools.count()
    run(compose)
    print("Holoscan stopped the run")
else:
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(5)
