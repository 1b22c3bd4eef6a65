"""Forks while another thread copies, and names new holders."""

import os
import signal
import sys
import threading

import numpy as np

from holopool._holders import holder_number
from support.allocators import contents, engine

sys.setswitchinterval(1e-6)
pool, data, done = engine("MemoryManager", backend="host"), np.arange(9), threading.Event()


def keep_copying():
    while not done.is_set():
        pool.from_array(data)
        holder_number("copier")


thread = threading.Thread(target=keep_copying)
thread.start()
statuses = set()
for _ in range(40):
    if not (child := os.fork()):
        signal.alarm(10)
        holder_number("child")
        os._exit(not np.array_equal(contents(pool, pool.from_array(data)), data))
    statuses.add(os.waitpid(child, 0)[1])
    if statuses != {0}:
        break
done.set()
thread.join()
assert statuses == {0}, statuses
