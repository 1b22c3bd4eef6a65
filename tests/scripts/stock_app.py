"""An app that knows nothing of holopool: record tensors, replay them, and count the frames.

Arguments: allocator class, scheduler, storage type, folder.
"""

import ctypes
import re
import sys
from pathlib import Path

import numpy as np

from holoscan import resources, schedulers
from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator
from holoscan.operators import PingTensorTxOp, VideoStreamRecorderOp, VideoStreamReplayerOp

class_name, scheduler, storage, folder = sys.argv[1:5]
FRAMES, SHAPE = 20, (24, 32, 3)
PIXELS = np.arange(np.prod(SHAPE)).astype(np.uint8).reshape(SHAPE)
SIZES = {"device_memory_initial_size": "4MB", "device_memory_max_size": "16MB"}


def runtime():
    """The libcudart that Holoscan has loaded."""
    return ctypes.CDLL(re.search(r"/\S*libcudart\S*", Path("/proc/self/maps").read_text())[0])


class StockApp(Application):
    def __init__(self):
        super().__init__([sys.executable, "app"])
        options = {"worker_thread_number": 2, "stop_on_deadlock_timeout": 200}
        if scheduler == "multi_thread":
            self.scheduler(schedulers.MultiThreadScheduler(self, **options))
        elif scheduler == "event_based":
            self.scheduler(schedulers.EventBasedScheduler(self, **options))

    def allocator(self):
        if class_name == "BlockMemoryPool":
            kind = getattr(resources.MemoryStorageType, storage.upper())
            # A block for every frame, since Holoscan may release them all late.
            return resources.BlockMemoryPool(self, kind, 4096, 2 * FRAMES, name="pool")
        sizes = {} if class_name == "UnboundedAllocator" else SIZES
        return getattr(resources, class_name)(self, name="pool", **sizes)


class Paint(Operator):
    """PingTensorTxOp leaves its tensors unwritten."""

    def setup(self, spec):
        spec.input("in")
        spec.output("out")

    def compute(self, op_input, op_output, context):
        message = op_input.receive("in")
        (tensor,) = message.values()
        ends = ctypes.c_void_p(tensor.data), ctypes.c_void_p(PIXELS.ctypes.data)
        if storage == "system":
            ctypes.memmove(*ends, PIXELS.nbytes)
        else:
            assert runtime().cudaMemcpy(*ends, ctypes.c_size_t(PIXELS.nbytes), 4) == 0
        op_output.emit(message, "out")


class Record(StockApp):
    def compose(self):
        ping = PingTensorTxOp(
            self,
            CountCondition(self, FRAMES),
            allocator=self.allocator(),
            storage_type=storage,
            **dict(zip(("rows", "columns", "channels"), SHAPE, strict=True)),
        )
        paint = Paint(self)
        self.add_flow(ping, paint)
        self.add_flow(paint, VideoStreamRecorderOp(self, directory=folder, basename="first"))


class Replay(StockApp):
    def compose(self):
        source = VideoStreamReplayerOp(
            self, directory=folder, basename="first", realtime=False, allocator=self.allocator()
        )
        self.add_flow(source, VideoStreamRecorderOp(self, directory=folder, basename="second"))


Record().run()
Replay().run()
for name in ("first", "second"):
    content = Path(folder, f"{name}.gxf_entities").read_bytes()
    print(name, len(content), content.count(PIXELS.tobytes()))
sys.exit(3)
