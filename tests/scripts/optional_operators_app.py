"""An app that knows nothing of holopool, around an operator that needs TensorRT or Vulkan.

Arguments: InferenceOp or HolovizOp, allocator class, folder, and "a pool's" if the operator's
streams are to come from a CudaStreamPool, which makes blocking ones.
It prints what reached the sink.
"""

import sys
from pathlib import Path

import cupy

from holoscan import operators, resources
from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator
from holoscan.schedulers import MultiThreadScheduler

operator_class, class_name, folder = getattr(operators, sys.argv[1]), *sys.argv[2:4]
INFERS, FRAMES = sys.argv[1] == "InferenceOp", 50
SHAPE, DTYPE = ((1, 3, 32, 32), "float32") if INFERS else ((64, 64, 3), "uint8")
received = []


def doubling_model():
    from onnx import TensorProto, helper, save

    path = Path(folder, "double.onnx")
    if not path.exists():  # the second run then finds the engine that the first one built
        ends = [
            [helper.make_tensor_value_info(end, TensorProto.FLOAT, SHAPE)]
            for end in ("input", "output")
        ]
        graph = helper.make_graph(
            [helper.make_node("Add", ["input", "input"], ["output"])], "double", *ends
        )
        save(
            helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]),
            path,
        )
    return str(path)


class Source(Operator):
    def setup(self, spec):
        self.numbers = iter(range(FRAMES))
        spec.output("out")

    def compute(self, op_input, op_output, context):
        frame = cupy.full(SHAPE, next(self.numbers), DTYPE)
        cupy.cuda.get_current_stream().synchronize()
        op_output.emit({"input": frame}, "out")


class Sink(Operator):
    def setup(self, spec):
        spec.input("in")

    def compute(self, op_input, op_output, context):
        message = op_input.receive("in")
        if not INFERS:
            return received.append(1)
        for stream in filter(None, op_input.receive_cuda_streams("in")):
            cupy.cuda.runtime.streamSynchronize(stream)
        received.append(float(cupy.asarray(message["output"]).get().mean()))


class App(Application):
    def compose(self):
        pool = getattr(resources, class_name)(self, name="pool")
        if INFERS:
            options = {"backend": "trt", "model_path_map": {"model": doubling_model()}}
            options |= {
                "pre_processor_map": {"model": ["input"]},
                "inference_map": {"model": ["output"]},
            }
        else:
            options = {"headless": True, "width": 64, "height": 64}
            options |= {
                "enable_render_buffer_output": True,
                "tensors": [{"name": "input", "type": "color"}],
            }
        if sys.argv[4] == "a pool's":
            options["cuda_stream_pool"] = resources.CudaStreamPool(self, name="streams")
        middle = operator_class(self, allocator=pool, **options)
        self.add_flow(Source(self, CountCondition(self, FRAMES)), middle, {("out", "receivers")})
        self.add_flow(
            middle, Sink(self), {("transmitter" if INFERS else "render_buffer_output", "in")}
        )
        # Another branch frees device memory, on another thread, while InferenceOp captures.
        ping = operators.PingTensorTxOp(
            self, CountCondition(self, 20 * FRAMES), allocator=pool, storage_type="device"
        )
        self.add_flow(ping, operators.PingTensorRxOp(self))


app = App([sys.executable, "app"])
app.scheduler(MultiThreadScheduler(app, worker_thread_number=3, stop_on_deadlock_timeout=500))
app.run()
assert len(received) == FRAMES, received
print(received)
