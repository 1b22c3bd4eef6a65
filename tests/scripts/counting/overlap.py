"""Operators on threads that take memory where no hook sees it: two at once, and one after them."""

import threading

import numpy as np

from support.children import cuda_runtime
from support.stock import run, stage

from holoscan.conditions import CountCondition

MB = 2**20
cuda, together = cuda_runtime(), threading.Barrier(2)


def beside_the_other():
    together.wait(20)
    cuda.device_memory(100 * MB)
    together.wait(20)
    return np.zeros(1)


def compose(app):
    first = stage(app, "first", beside_the_other, CountCondition(app, 1), inputs=())
    second = stage(app, "second", beside_the_other, CountCondition(app, 1), inputs=())
    last = stage(app, "last", lambda *_: cuda.device_memory(30 * MB), inputs="ab", sends=False)
    app.add_flow(first, last, {("out", "a")})
    app.add_flow(second, last, {("out", "b")})


run(compose, threaded=True)
