"""An app that knows nothing of holopool. The ultrasound cine goes through two C++ operators:

cine → FormatConverterOp (resize, to float) → SegmentationPostprocessorOp → reader

Arguments: allocator class, scheduler, a file for the results, and optionally "stray", which makes
the reader ignore the stream that comes with its input.
"""

import ctypes
import re
import sys
from pathlib import Path

import numpy as np
import pydicom
from pydicom import examples

from holoscan import resources, schedulers
from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator
from holoscan.operators import FormatConverterOp, SegmentationPostprocessorOp

class_name, scheduler, results, *stray = sys.argv[1:]
CINE = pydicom.dcmread(examples.get_path("ybr_color")).pixel_array
ROWS, COLUMNS = CINE.shape[1] // 2, CINE.shape[2] // 2
cuda = ctypes.CDLL(re.search(r"/\S*libcudart\S*", Path("/proc/self/maps").read_text())[0])
Pointer, Size = ctypes.c_void_p, ctypes.c_size_t


class Cine(Operator):
    def setup(self, spec):
        self.frames = iter(CINE)
        spec.output("out")

    def compute(self, op_input, op_output, context):
        op_output.emit({"": next(self.frames)}, "out")


class Reader(Operator):
    """Queues a copy of each mask and lets go of it at once, so the pool must wait for the copy."""

    def setup(self, spec):
        spec.input("in")

    def start(self):
        self.memory, self.stream, self.count = Pointer(), Pointer(), 0
        assert cuda.cudaHostAlloc(ctypes.byref(self.memory), Size(CINE.size), 0) == 0
        assert cuda.cudaStreamCreateWithFlags(ctypes.byref(self.stream), 1) == 0

    def compute(self, op_input, op_output, context):
        (mask,) = op_input.receive("in").values()
        stream = self.stream if stray else Pointer(op_input.receive_cuda_streams("in")[0])
        ends = Pointer(self.memory.value + self.count * mask.nbytes), Pointer(mask.data)
        assert cuda.cudaMemcpyAsync(*ends, Size(mask.nbytes), 4, stream) == 0
        self.count += 1

    def stop(self):
        assert cuda.cudaDeviceSynchronize() == 0
        masks = np.frombuffer(ctypes.string_at(self.memory, self.count * ROWS * COLUMNS), "uint8")
        np.save(results, masks.reshape(-1, ROWS, COLUMNS))


class App(Application):
    def allocator(self, name, blocks):
        if class_name == "BlockMemoryPool":
            kind = resources.MemoryStorageType.DEVICE
            return resources.BlockMemoryPool(self, kind, CINE[0].nbytes, blocks, name=name)
        return getattr(resources, class_name)(self, name=name)

    def compose(self):
        convert = FormatConverterOp(
            self,
            pool=self.allocator("converter", blocks=6),
            out_dtype="float32",
            resize_width=COLUMNS,
            resize_height=ROWS,
            resize_mode=1,  # the nearest neighbour
            scale_max=3.0,  # so that the threshold of 0.5 lies between grey levels 42 and 43
        )
        segment = SegmentationPostprocessorOp(
            self, allocator=self.allocator("segmenter", blocks=4), network_output_type="sigmoid"
        )
        self.add_flow(Cine(self, CountCondition(self, len(CINE))), convert)
        self.add_flow(convert, segment)
        self.add_flow(segment, Reader(self))


app = App([sys.executable, "app"])
options = {"worker_thread_number": 3, "stop_on_deadlock_timeout": 200}
if scheduler == "multi_thread":
    app.scheduler(schedulers.MultiThreadScheduler(app, **options))
elif scheduler == "event_based":
    app.scheduler(schedulers.EventBasedScheduler(app, **options))
app.run()
