"""One thread makes a view, and another frees the buffer: at each point where threads can switch."""

import contextlib
import itertools
import sys

import numpy as np

from holopool import InvalidBufferError
from support.allocators import manager, on_a_new_thread

pool = manager("system", backend="host")


def free_at_call(number, buffer):
    calls = itertools.count()

    def profile(frame, event, argument):
        if event == "call" and next(calls) == number:
            on_a_new_thread(buffer.free)

    return profile


for number in itertools.count():
    buffer, view = pool.empty(256), None
    dtype = np.dtype("uint8", metadata={})  # a new one, so that it is converted in Python
    sys.setprofile(free_at_call(number, buffer))
    with contextlib.suppress(InvalidBufferError):
        view = buffer._view(0, np.int64(8), dtype)
    sys.setprofile(None)
    if not buffer.freed:
        break
    assert view is None or pool.empty(256).ptr != view.ptr, "the view's block was given away"
    del view
    pool._heap.validate()
    assert pool.stats().in_use == 0
assert number > 1
