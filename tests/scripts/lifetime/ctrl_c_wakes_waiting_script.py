import os
import signal

from support.allocators import MB, pool, soon

allocator = pool("1MB", backend="host", on_exhausted="wait", wait_timeout=1000)
held = allocator.empty(MB)
soon(lambda: os.kill(os.getpid(), signal.SIGINT))
try:
    allocator.empty(MB)
except KeyboardInterrupt:
    print("woke", allocator.stats().in_use)
