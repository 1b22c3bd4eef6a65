"""The app has its own handler, which may raise, and a request is waiting when Ctrl-C comes."""

import os
import signal
import sys
import threading
import time

from support.allocators import MB, pool

where, raises = sys.argv[1], sys.argv[2] == "raises"
allocator = pool("1MB", backend="host", on_exhausted="wait", wait_timeout=30)
held = allocator.empty(MB)


def handler(number, frame):
    print("handled")
    if raises:
        raise SystemExit(7)
    threading.Timer(0.3, held.free).start()


def interrupt():
    while not allocator.stats().waits:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)


def request():
    print("got", allocator.empty(MB).nbytes)


signal.signal(signal.SIGINT, handler)
threading.Thread(target=interrupt).start()
if where == "main":
    request()
else:
    worker = threading.Thread(target=request, daemon=True)
    worker.start()
    worker.join()
