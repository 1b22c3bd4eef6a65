"""Sends each kind of message between PooledOperators with no allocator, and checks what arrives."""

from dataclasses import dataclass

import cupy
import ml_dtypes
import numpy as np

from holopool.operators import PooledOperator
from support.apps import chain, pooled, run, sink
from support.stock import SIMULATED

from holoscan.conditions import CountCondition
from holoscan.core import ConditionType, IOSpec, Tensor

GRID, FRAMES = np.arange(6000, dtype="int16").reshape(60, 100), 4
ARRAYS = np.ndarray, cupy.ndarray
arrived = []


@dataclass
class Frame:
    pixels: object


def described(value, pool, stream=None):
    if isinstance(value, dict):
        return {key: described(each, pool, stream) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(described(each, pool, stream) for each in value)
    if isinstance(value, Frame):
        return "Frame", described(value.pixels, pool, stream)
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, ARRAYS):
        pool.copy(copy := np.empty(value.shape, value.dtype), value, stream=stream)
        return str(copy.dtype), copy.shape, copy.tobytes()
    return value


def on_the_stream(tick, data=GRID):
    return tick._operator.allocator.from_array(data, stream=tick.stream)


def pinned(tick):
    """An array whose copy is still queued."""
    pool = tick._operator.allocator
    array = pool.zeros(GRID.shape, GRID.dtype, memory="pinned" if SIMULATED else None).array()
    pool.copy(array, on_the_stream(tick), stream=tick.stream)
    return array


def freed_after_the_emit(tick):
    with on_the_stream(tick) as buffer:
        tick.emit({"frame": Frame(buffer), "time": 1.5})


NARROW, RECORDS = GRID.astype(ml_dtypes.bfloat16), np.ones(300, [("x", "f4"), ("on", "?")])
READ_ONLY = np.frombuffer(bytes(range(200)), "uint8")
CASES = {  # what is sent, and what must arrive if that is something else
    "bare array": (lambda tick: GRID.copy(), GRID),
    "bare buffer": (on_the_stream, GRID),
    "bare tensor": (lambda tick: Tensor.as_tensor(GRID), {"": GRID}),
    "timestamp": (lambda tick: {"a": on_the_stream(tick), "t": 7}, {"a": GRID, "t": 7}),
    "nested": (lambda tick: {"a": [on_the_stream(tick), "x"]}, {"a": [GRID, "x"]}),
    "deep": (lambda tick: [[[[[(on_the_stream(tick), 1)]]]]], [[[[[(GRID, 1)]]]]]),
    "pinned": (lambda tick: Frame(pinned(tick)), Frame(GRID)),
    "pinned view": (lambda tick: {"a": pinned(tick)[:, ::2]}, {"a": GRID[:, ::2]}),
    "freed": (freed_after_the_emit, {"frame": Frame(GRID), "time": 1.5}),
    "mask": (lambda tick: {"a": on_the_stream(tick, GRID > 9)}, {"a": GRID > 9}),
    "bfloat16": (lambda tick: {"a": on_the_stream(tick, NARROW)}, {"a": NARROW}),
    **{
        name: (lambda tick, message=message: message, message)
        for name, message in {
            "read-only": {"a": READ_ONLY},
            "strided": {"a": GRID[::2, ::-3]},
            "big-endian": {"a": GRID.astype(">i2")},
            "masked": {"a": np.ma.masked_less(GRID, 5)},
            "records": {"a": RECORDS},
            "number keys": {1: GRID},
            "dataclass": Frame(GRID),
            "no arrays": {"label": "polyp", "score": 0.5},
            "text": "hello",
        }.items()
    },
}


class Gather(PooledOperator):
    def setup(self, spec):
        spec.input("in", size=IOSpec.ANY_SIZE)
        spec.input("optional").condition(ConditionType.NONE)

    def process(self, tick):
        assert tick.receive("optional") == {}
        got = described(tick.receive(), self.allocator, tick.stream)
        assert got == described(self.expected, self.allocator), got
        arrived.append(self.name)


def compose(app):
    def source(name, make):
        def process(tick):
            if (message := make(tick)) is not None:
                tick.emit(message)

        return pooled(app, name, "out", process, None, CountCondition(app, FRAMES))

    for name, (make, expected) in CASES.items():

        def check(tick, name=name, expected=expected):
            pool = tick._operator.allocator
            assert described(tick.receive(), pool, tick.stream) == described(expected, pool), name
            arrived.append(name)

        chain(app, source(name, make), pooled(app, f"{name} check", "in", check, None))

    for name, wrap in {"dicts": lambda frame: {"a": frame}, "bare": lambda frame: frame}.items():
        gather = Gather(app, name=name)
        gather.expected = wrap(GRID), wrap(GRID)
        for sender in (f"first of {name}", f"second of {name}"):
            app.add_flow(
                source(sender, lambda tick, wrap=wrap: wrap(on_the_stream(tick))),
                gather,
                {("out", "in")},
            )

    def in_plain_python(message):
        assert (message["a"] is READ_ONLY, message["t"]) == (True, 7)
        arrived.append("plain")

    chain(
        app, source("to plain", lambda tick: {"a": READ_ONLY, "t": 7}), sink(app, in_plain_python)
    )


run(compose)
assert sorted(arrived) == sorted([*CASES, "dicts", "bare", "plain"] * FRAMES), arrived
