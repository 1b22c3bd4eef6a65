"""Forks while another thread is at each line of the code that all copies and holders share."""

import os
import signal
import sys
import threading
import time

import numpy as np

from holopool._holders import holder_number
from support.allocators import contents, engine

pool, data = engine("MemoryManager", backend="host"), np.arange(9)
at_a_line = threading.Semaphore(0)


def linger(frame, event, argument):
    if frame.f_code.co_name not in ("release_finished", "holder_number"):
        return None
    at_a_line.release()
    time.sleep(0.01)
    return linger


def copy():
    sys.settrace(linger)
    pool.from_array(data)
    holder_number("copier")


thread, children = threading.Thread(target=copy), []
thread.start()
while thread.is_alive():
    if not at_a_line.acquire(timeout=0.01):
        continue
    if not (child := os.fork()):
        signal.alarm(20)
        holder_number("child")
        os._exit(not np.array_equal(contents(pool, pool.from_array(data)), data))
    children.append(child)
assert {os.waitpid(child, 0)[1] for child in children} == {0}
