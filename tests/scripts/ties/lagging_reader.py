"""An unedited app whose sink reads its first frame late, on a stream of its own. Prints that frame.

Arguments: the allocator's class, the kind of stream, and how the sink uses it.
"""

import importlib
import sys
import threading

import cupy

from support.children import cuda_runtime
from support.native_calls import NativeCalls
from support.side_streams import SideStream, load_torch

from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator
from holoscan.operators import FormatConverterOp
from holoscan.resources import CudaStreamPool

SHAPE, SIZE, FRAMES = (16, 16, 3), 16 * 16 * 3, 40
cuda, (class_name, kind, way, *module) = cuda_runtime(), sys.argv[1:]
resources = importlib.import_module(*module or ["holoscan.resources"])
if "PyTorch" in kind:
    load_torch(cuda)
copy, releases = cuda.device_memory(SIZE), []
frames = [cupy.full(SHAPE, number + 1, "uint8") for number in range(FRAMES)]
cuda.synchronize()


def new_stream():
    """The C++ library is loaded only now, as an operator's own plug-in may be."""
    if kind == "C++":
        return NativeCalls().make("non_blocking_stream")
    return SideStream(cuda, kind)


class Camera(Operator):
    def setup(self, spec):
        spec.output("out")
        self.frames = iter(frames)

    def compute(self, op_input, op_output, context):
        op_output.emit({"": next(self.frames)}, "out")


class Sink(Operator):
    def __init__(self, *arguments, **options):
        if way == "by handle, from its constructor":
            self.side = new_stream()
        super().__init__(*arguments, **options)

    def setup(self, spec):
        spec.input("in")

    def start(self):
        if way == "by handle, from start":
            self.side = new_stream()

    def compute(self, op_input, op_output, context):
        tensor = op_input.receive("in")[""]
        if releases:
            return
        for handle in filter(None, op_input.receive_cuda_streams("in")):
            cupy.cuda.runtime.streamSynchronize(handle)
        if way == "on a worker":
            worker = threading.Thread(target=self.read_on_a_new_stream, args=[tensor])
            worker.start(), worker.join()
        elif way == "current":
            self.read_on_a_new_stream(tensor)
        else:
            self.read(tensor.data, self.side)

    def read_on_a_new_stream(self, tensor):
        self.side = SideStream(cuda, kind)
        with self.side.current():
            self.read(cupy.asarray(tensor).data.ptr, self.side)

    def read(self, address, stream):
        releases.append(cuda.stall(stream))
        cuda.copy(copy, address, SIZE, stream)
        if class_name == "UnboundedAllocator":  # whose free waits for the device
            threading.Timer(0.05, releases[0]).start()

    def stop(self):
        releases[0]()


class App(Application):
    def compose(self):
        sizes = (1, SIZE, 2) if class_name == "BlockMemoryPool" else ()
        pool, streams = getattr(resources, class_name)(self, *sizes), CudaStreamPool(self)
        convert = FormatConverterOp(self, pool=pool, out_dtype="uint8", cuda_stream_pool=streams)
        self.add_flow(Camera(self, CountCondition(self, FRAMES), name="camera"), convert)
        self.add_flow(convert, Sink(self, name="sink"))


App([sys.executable, "app"]).run()
cuda.synchronize()
print(*set(cuda.read(copy, SIZE)))
