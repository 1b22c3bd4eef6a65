"""An app whose only allocator is a Pool, made in `start`. Prints the frame that was read late."""

import sys

import cupy

import holopool
from support.children import cuda_runtime

from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator

SIZE, cuda, releases = 4096, cuda_runtime(), []
copy, stream = cuda.device_memory(SIZE), cuda.stream()


class Camera(Operator):
    def setup(self, spec):
        spec.output("out")

    def start(self):
        self.pool, self.number = holopool.Pool(max_memory=f"{2 * SIZE}B"), 0

    def compute(self, op_input, op_output, context):
        self.number += 1
        frame = self.pool.empty(SIZE, stream=stream)
        cuda.fill(frame.ptr, self.number, SIZE, stream)
        cuda.runs_dry(stream)
        op_output.emit([frame], "out")


class Sink(Operator):
    def setup(self, spec):
        self.side = cupy.cuda.Stream(non_blocking=True)
        spec.input("in")

    def compute(self, op_input, op_output, context):
        (frame,) = op_input.receive("in")
        if not releases:
            cuda.synchronize()
            releases.append(cuda.stall(self.side))
            cuda.copy(copy, frame.ptr, SIZE, self.side)

    def stop(self):
        releases[0]()


class App(Application):
    def compose(self):
        self.add_flow(Camera(self, CountCondition(self, 6), name="camera"), Sink(self, name="sink"))


App([sys.executable, "app"]).run()
cuda.synchronize()
print(*set(cuda.read(copy, SIZE)))
