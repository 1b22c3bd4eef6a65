"""One thread is inside `zeros` or `fill`, while another resets, closes or frees."""

import contextlib
import sys
import threading

import numpy as np

from holopool import InvalidBufferError
from support.allocators import MB, manager

call, ending = sys.argv[1:3]
SIZE = 32 * MB
# The worker must keep the GIL until it is inside its call. Were it to begin after the free, its
# address could rightly be a bystander's.
sys.setswitchinterval(60)


def work():
    with contextlib.suppress(InvalidBufferError):
        started.set()
        pool.zeros(SIZE) if call == "zeros" else pool.fill(address, 0)


for _ in range(5):
    pool = manager("system", "1GB", backend="host", release_threshold="0B")
    address, started = pool.allocate(SIZE), threading.Event()
    thread = threading.Thread(target=work)
    thread.start()
    started.wait()
    pool.free(address) if ending == "free" else getattr(pool, ending)()
    if ending != "close":
        bystanders = [np.asarray(pool.empty(SIZE)) for _ in range(2)]
        for each in bystanders:
            each[::4096] = 7
        thread.join()
        assert all((each[::4096] == 7).all() for each in bystanders), "another buffer was written"
    thread.join()
    pool._heap.validate()
