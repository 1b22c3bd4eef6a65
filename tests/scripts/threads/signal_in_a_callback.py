"""A signal arrives as a pressure callback runs."""

import signal
import sys
import time

from support.allocators import MB, manager

signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
pool = manager("system", "2MB", backend="host", memory_pressure_threshold=0.25)
pool.add_pressure_callback(lambda pressure: signal.raise_signal(signal.Signals[sys.argv[1]]))
try:
    pool.empty(MB)
    for _ in range(100):
        time.sleep(0.001)
    print("lost")
except KeyboardInterrupt:
    print("interrupted", pool.stats().in_use)
