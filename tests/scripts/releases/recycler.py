"""A camera recycles each frame under a lock, which the sink holds as it drops the frame before.

The argument says how the camera learns of a frame's end. Prints whether frames were recycled, and
never while the lock was held by the same thread.
"""

import ctypes
import sys
import threading
import weakref
from contextlib import suppress
from types import SimpleNamespace

import numpy as np

from support.apps import chain, plain, run

from holoscan.conditions import CountCondition

lock, got_the_lock, latest = threading.Lock(), [], [{}]
_DELETER_OFFSET = 56  # in a DLManagedTensor
pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def recycle(*_):
    got_the_lock.append(lock.acquire(timeout=1))
    if got_the_lock[-1]:
        lock.release()


class Recycled(np.ndarray):
    __del__ = recycle


class Memory(bytearray):
    __del__ = recycle


def with_a_finaliser():
    weakref.finalize(frame := np.ones(4096), recycle)
    return frame[1:]


def export(deleter=ctypes.CFUNCTYPE(None, ctypes.c_void_p)(recycle), **_):  # noqa: B008
    capsule = np.ones(4096).__dlpack__()
    slot = ctypes.c_void_p.from_address(pointer_in(capsule, b"dltensor") + _DELETER_OFFSET)
    slot.value = ctypes.cast(deleter, ctypes.c_void_p).value
    return capsule


make = {
    "finaliser": with_a_finaliser,
    "subclass": lambda: Recycled(4096),
    "base": lambda: np.frombuffer(Memory(4096), "uint8"),
    "foreign deleter": lambda: SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (1, 0)),
}[sys.argv[1]]


def keep_the_latest(op_input, *_):
    message = op_input.receive("in")
    with lock, suppress(KeyError):
        latest.pop()["absent"]  # so that the frame is dropped as an exception unwinds
    latest.append(message)


def compose(app):
    def send(_, op_output, __):
        op_output.emit({"frame": make()}, "out")

    camera = plain(app, "camera", "out", send, CountCondition(app, 8))
    chain(app, camera, plain(app, "sink", "in", keep_the_latest))


run(compose)
print(len(got_the_lock) >= 6 and all(got_the_lock))
latest.clear()
