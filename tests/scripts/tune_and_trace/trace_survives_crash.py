import os
import signal

from holopool.resources import MemoryManager
from support.allocators import MB

pool = MemoryManager(system_memory_max_size="1MB")
held = pool.empty(MB)
try:
    pool.empty(MB)
finally:
    os.kill(os.getpid(), signal.SIGKILL)
