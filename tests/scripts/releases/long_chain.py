"""Drops a frame that holds the one before it, and so on, as one that goes round a cycle does."""

import weakref

import numpy as np

from support.apps import plain, run

from holoscan.conditions import CountCondition
from holoscan.core import Tensor


def wrap_and_drop(*_):
    frame = np.ones(4096, "uint8")
    first = weakref.ref(frame)
    for _ in range(40_000):
        frame = np.asarray(Tensor.from_dlpack(frame))
    del frame
    print(first())


run(lambda app: app.add_operator(plain(app, "stage", "", wrap_and_drop, CountCondition(app, 1))))
