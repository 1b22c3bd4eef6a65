"""An app that knows nothing of holopool: camera → FormatConverterOp → sink.

Arguments: the sink ("cpp" or "python"), the pools' class, and the blocks in each.
On the simulator it prints its counts.
"""

import json
import sys

from support.children import cuda_runtime

from holoscan import resources
from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator
from holoscan.operators import FormatConverterOp, PingTensorRxOp, PingTensorTxOp

FRAMES, SIDE = 100, 64
cuda, (sink_kind, class_name, blocks) = cuda_runtime(), sys.argv[1:]


class Sink(Operator):
    def setup(self, spec):
        spec.input("in")

    def compute(self, op_input, op_output, context):
        (frame,) = op_input.receive("in").values()
        stream = op_input.receive_cuda_stream("in")
        cuda.copy(scratch, frame.data, 16, stream)


class App(Application):
    def pool(self, name):
        if class_name == "BlockMemoryPool":
            return resources.BlockMemoryPool(self, 1, SIDE * SIDE * 3 * 4, int(blocks), name=name)
        return getattr(resources, class_name)(self, name=name)

    def compose(self):
        streams = resources.CudaStreamPool(self)
        camera = PingTensorTxOp(
            self,
            CountCondition(self, FRAMES),
            allocator=self.pool("frames"),
            storage_type="device",
            rows=SIDE,
            columns=SIDE,
            channels=3,
            cuda_stream_pool=streams,
            name="camera",
        )
        convert = FormatConverterOp(
            self,
            pool=self.pool("converted"),
            in_tensor_name="tensor",
            out_dtype="float32",
            cuda_stream_pool=streams,
            name="convert",
        )
        self.add_flow(camera, convert)
        self.add_flow(
            convert, (Sink if sink_kind == "python" else PingTensorRxOp)(self, name="sink")
        )


scratch = cuda.device_memory(16)
App([sys.executable, "app"]).run()
if cuda.name == "simulated":
    print(json.dumps({"events": cuda.take_events(), "calls": cuda.take_counts()}), file=sys.stderr)
