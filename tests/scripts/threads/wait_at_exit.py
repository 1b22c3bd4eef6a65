"""A request waits in an exit handler that runs after holopool's own."""

import atexit
import threading
import time

atexit.register(lambda: print(allocator.empty(MB).nbytes))

from support.allocators import MB, pool

allocator = pool("1MB", backend="host", on_exhausted="wait", wait_timeout=5)
held = allocator.empty(MB)
threading.Thread(target=lambda: time.sleep(0.3) or held.free(), daemon=True).start()
