"""A 1080p app that knows nothing of holopool. It prints the milliseconds between its frames.

Arguments: one of PIPELINES, and the number of frames.
"""

import json
import sys
import time

import numpy as np

from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator

SHAPE, WARM_UP = (1080, 1920, 3), 15
RECORDING = np.random.default_rng(0).integers(0, 256, (4, *SHAPE), "uint8")
starts = []


def normalise(frame):
    return np.multiply(frame, 1 / 255, dtype="float32")


def sharpen(frame):
    sharp = frame * 3
    sharp[1:] -= frame[:-1]
    sharp[:-1] -= frame[1:]
    return np.clip(sharp, 0, 1, out=sharp)


def to_bytes(frame):
    return (frame * 255).astype("uint8")


# Each with its stages, and how many operators receive the last one's frames.
PIPELINES = {
    "enhance": ([normalise, sharpen, to_bytes], 2),
    "double": ([lambda frame: frame * 2], 1),
}


class Camera(Operator):
    def setup(self, spec):
        spec.output("out")

    def compute(self, op_input, op_output, context):
        starts.append(time.perf_counter())
        op_output.emit({"": RECORDING[len(starts) % len(RECORDING)].copy()}, "out")


class Stage(Operator):
    def setup(self, spec):
        spec.input("in")
        spec.output("out")

    def compute(self, op_input, op_output, context):
        op_output.emit({"": self.work(np.asarray(op_input.receive("in")[""]))}, "out")


class Sink(Operator):
    def setup(self, spec):
        spec.input("in")

    def compute(self, op_input, op_output, context):
        op_input.receive("in")


class App(Application):
    def compose(self):
        works, sinks = PIPELINES[sys.argv[1]]
        last = Camera(self, CountCondition(self, WARM_UP + int(sys.argv[2]) + 1), name="camera")
        for number, work in enumerate(works):
            stage = Stage(self, name=f"stage{number}")
            stage.work = work
            self.add_flow(last, last := stage)
        for number in range(sinks):
            self.add_flow(last, Sink(self, name=f"sink{number}"))


if __name__ == "__main__":
    App(["python", "app"]).run()
    print(json.dumps(list(1000 * np.diff(starts[WARM_UP:]))))
