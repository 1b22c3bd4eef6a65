"""The process exits while daemon threads keep making the engine call Python."""

import contextlib
import logging
import sys
import threading
import time

import numpy as np

from support.allocators import MB, manager

pool = manager("system", "2MB", backend="host", memory_pressure_threshold=0.25)
pool.add_pressure_callback(lambda pressure: time.sleep(0.0005))
logging.getLogger("holopool").addFilter(lambda record: time.sleep(0.0005))


def fail_in_numpy():
    with pool.use_for_numpy():
        np.empty(8 * MB, "uint8")


class SlowStream:
    @property
    def ptr(self):
        return time.sleep(0.0005) or 0


WORK = {
    "stream": lambda: pool.empty(8, stream=SlowStream()),
    "pressure": lambda: pool.empty(MB),
    "numpy": fail_in_numpy,
    "refusal": lambda: pool.empty(8 * MB),
    "conversion": lambda: pool.empty("1KB"),
}


def forever():
    while True:
        with contextlib.suppress(MemoryError):
            WORK[sys.argv[1]]()


class SlowToGo:
    """Gives the threads time to want the GIL, after Python has begun to end them."""

    def __del__(self, sleep=time.sleep):
        sleep(0.02)


sys.slow_to_go = SlowToGo()
for _ in range(2):
    threading.Thread(target=forever, daemon=True).start()
time.sleep(0.05)
