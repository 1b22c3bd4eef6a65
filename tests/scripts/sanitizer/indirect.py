"""Bugs that lie behind a forwarder, in an unusual message, or among many buffers."""

import ctypes
import sys
from collections import deque
from dataclasses import dataclass

import numpy as np

from support.apps import chain, forwarder, plain, run, sink

from holoscan.conditions import CountCondition


@dataclass
class Frame:
    pixels: np.ndarray


def partly(shape, index):
    frame = np.empty(shape, "uint8")
    frame[index] = 1
    return frame


def compose(app):
    def source(name, make=lambda: np.ones(4096, "uint8"), ports="out"):
        def compute(op_input, op_output, context):
            message = make()
            for port in ports.split():
                op_output.emit(message, port)

        return plain(app, name, ports, compute, CountCondition(app, 30))

    def writer(name):
        return sink(app, lambda frame: frame.fill(2), name)

    app.add_flow(forked := source("forked"), sink(app, name="viewer"))
    chain(app, forked, forwarder(app, "passes"), writer("behind_a_forwarder"))
    twice = source("twice", ports="out out2")
    app.add_flow(twice, sink(app, name="first_port"), {("out", "in")})
    app.add_flow(twice, writer("second_port"), {("out2", "in")})

    for name, make in {
        "dataclass": lambda: Frame(np.empty(4096)),
        "late_item": lambda: [*range(100), np.empty(4096)],
        "planar": lambda: partly((1, 3, 100, 100), np.s_[:, :, :50]),
        "both_ends": lambda: partly(8192, np.s_[1024:-1024]),
    }.items():
        chain(app, source(name, make), sink(app, name=f"{name}_sink"))

    keeps = forwarder(app, "keeps_and_passes", [].append)
    chain(app, source("bare"), keeps, sink(app, name="innocent"))
    chain(app, source("keeps_its_own", lambda: own.append(np.ones(512)) or own[-1]), sink(app))

    def among_many(op_input, op_output, context):
        many.extend(np.ones(1024, "uint8") for _ in range(0 if many else 2000))
        ctypes.memset(many[0].ctypes.data + 1024, 1, 1)

    app.add_operator(plain(app, "among_many", "", among_many, CountCondition(app, 30)))


own, many = deque(), []
run(compose, sys.argv[1])
