"""Puts pooled memory to work on device 0."""

from importlib import util
from typing import Any

import numpy as np

from holopool._cli.checks import races
from holopool._cli.checks.check import Check
from holopool._config.schemas import STREAM_ORDERED
from holopool._holoscan.installed import holoscan_has_resources
from holopool._memory.allocator import Allocator

_KERNEL, _OPERATOR = "a CuPy kernel", "a C++ operator"
_FRAMES = 8


def _verdict(name: str, right: bool, detail: str) -> list[Check]:
    if right:
        return [Check(name, "ok", detail)]
    return [Check(name, "fault", "its result is wrong", races.REPORT_IT)]


def cupy_kernel() -> list[Check]:
    if util.find_spec("cupy") is None:
        return [Check(_KERNEL, "skipped", "CuPy is not installed")]
    import cupy

    pool, data = Allocator(STREAM_ORDERED, "kernel", {}), np.arange(1000, dtype="float32")
    with cupy.cuda.Stream() as stream, pool.use_for_cupy():
        result = (pool.from_array(data, stream=stream).array() * 2 + 1).get()
    right = np.array_equal(result, data * 2 + 1) and pool.stats().allocations >= 3
    return _verdict(_KERNEL, right, "it read and wrote pooled memory")


def cpp_operator() -> list[Check]:
    if not holoscan_has_resources():
        return [Check(_OPERATOR, "skipped", "it needs Holoscan 3.11 or 4")]
    scores = np.random.default_rng(0).random((_FRAMES, 32, 48, 3), "float32")
    labels, allocations = _segment(scores)
    right = np.array_equal(labels, scores.argmax(-1)[..., None]) and allocations == 2 * _FRAMES
    detail = f"SegmentationPostprocessorOp labelled {_FRAMES} frames in pooled device memory"
    return _verdict(_OPERATOR, right, detail)


def _segment(scores: Any) -> tuple[list[Any], int]:
    from holopool.operators import PooledOperator, Tick
    from holopool.resources import RMMAllocator

    from holoscan.conditions import CountCondition
    from holoscan.core import Application
    from holoscan.operators import SegmentationPostprocessorOp

    frames, labels = iter(scores), []

    class Source(PooledOperator):
        def setup(self, spec: Any) -> None:
            spec.output("out")

        def process(self, tick: Tick) -> None:
            tick.emit({"scores": self.allocator.from_array(next(frames), stream=tick.stream)})

    class Sink(PooledOperator):
        def setup(self, spec: Any) -> None:
            spec.input("in")

        def process(self, tick: Tick) -> None:
            (tensor,) = tick.receive_tensors().values()
            labels.append(np.empty(tensor.shape, "uint8"))
            self.allocator.copy(labels[-1], tensor.data)

    class App(Application):
        def compose(self) -> None:
            self.pool = pool = RMMAllocator(self)
            segment = SegmentationPostprocessorOp(self, allocator=pool, in_tensor_name="scores")
            self.add_flow(Source(self, CountCondition(self, _FRAMES), allocator=pool), segment)
            self.add_flow(segment, Sink(self, allocator=pool))

    app = App(["doctor"])
    app.run()
    return labels, app.pool.stats().allocations


PROBES = {"races": races.run, _KERNEL: cupy_kernel, _OPERATOR: cpp_operator}
