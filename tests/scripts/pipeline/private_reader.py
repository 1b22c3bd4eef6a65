"""A frame is read on a blocking stream that nobody is told of. Prints whether it was whole.

Arguments: who reads ("python" or "codelet"), and whose class the pool is ("ours" or "stock").
"""

import importlib
import sys

import numpy as np

from support.allocators import engine, soon
from support.children import as_tensor, cuda_runtime

from holoscan.conditions import CountCondition
from holoscan.core import Application, Condition, Operator, SchedulingStatusType
from holoscan.operators import FormatConverterOp, GXFCodeletOp, PingRxOp
from holoscan.resources import CudaStreamPool

SHAPE, SIZE = (16, 16, 3), 16 * 16 * 3
cuda, (reader, whose) = cuda_runtime(), sys.argv[1:]
resources = importlib.import_module(
    "holopool.resources" if whose == "ours" else "holoscan.resources"
)
private, copy, addresses = cuda.stream(blocking=True), cuda.device_memory(SIZE), []


def read_slowly(address):
    """Reads the first frame, but not before the second has had time to be written."""
    if not addresses:
        addresses.append(address)
        cuda.synchronize()
        release = cuda.stall(private)
        cuda.copy(copy, address, SIZE, private)
        soon(release)


class Camera(Operator):
    def setup(self, spec):
        frames = [np.full(SHAPE, value, "uint8") for value in (7, 9)]
        self.frames = [engine("UnboundedAllocator").from_array(frame) for frame in frames]
        self.turns = iter(self.frames)
        spec.output("out")

    def compute(self, op_input, op_output, context):
        if not hasattr(self, "block"):
            self.block = self.pool.allocate(SIZE)
            self.pool.free(self.block)
            cuda.synchronize()
        op_output.emit({"": as_tensor(next(self.turns))}, "out")


class Reader(Operator):
    def setup(self, spec):
        spec.input("in")

    def compute(self, op_input, op_output, context):
        read_slowly(op_input.receive("in")[""].data)


class ReadsForTheCodelet(Condition):
    """No codelet in the wheel reads on a stream, so this does, just before the frame is taken."""

    def update_state(self, timestamp):
        pass

    def on_execute(self, timestamp):
        pass

    def check(self, timestamp):
        if app.camera.pool.stats().in_use:
            read_slowly(app.camera.block)
        return SchedulingStatusType.READY, timestamp


class App(Application):
    def compose(self):
        self.camera = Camera(self, CountCondition(self, 2), name="camera")
        pool = self.camera.pool = resources.BlockMemoryPool(self, 1, SIZE, 1, name="pool")
        streams = CudaStreamPool(self)
        convert = FormatConverterOp(self, pool=pool, out_dtype="uint8", cuda_stream_pool=streams)
        self.add_flow(self.camera, convert)
        if reader == "python":
            self.add_flow(convert, Reader(self, name="reader"))
        else:
            codelet = GXFCodeletOp(
                self, "nvidia::gxf::Forward", ReadsForTheCodelet(self), name="reader"
            )
            self.add_flow(convert, codelet, {("tensor", "in")})
            self.add_flow(codelet, PingRxOp(self), {("out", "in")})


app = App([sys.executable, "app"])
app.run()
cuda.synchronize()
print(set(cuda.read(copy, SIZE)) == {7})
