"""One thread makes a view or an export, while another frees the buffer."""

import contextlib
import sys
import threading

import numpy as np

from holopool import InvalidBufferError
from support.allocators import manager

sys.setswitchinterval(1e-6)
pool, shared, done = manager("system", backend="host"), [], threading.Event()


def make_views():
    while not done.is_set():
        with contextlib.suppress(InvalidBufferError, IndexError):
            # A dtype that is new each time is converted in Python, where threads can switch.
            view = shared[-1].slice(0, 8, np.dtype("uint8", metadata={}))
            memoryview(view).release()


thread = threading.Thread(target=make_views)
thread.start()
try:
    for size in range(1, 3000):
        shared[:] = [pool.empty(256 * size)]
        pool.stats()
        shared[0].free()
        pool._heap.validate()
finally:
    done.set()
    thread.join()
stats = pool.stats()
assert (stats.in_use, stats.frees) == (0, stats.allocations), stats
