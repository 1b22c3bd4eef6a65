"""Holoscan's own C++ operators, and the stock allocators that they are given."""

import atexit
import importlib
import shutil
import sys
import tempfile

import numpy as np

from twins.parts.stage import blend

from holoscan.conditions import CountCondition, MemoryAvailableCondition
from holoscan.core import Application, Operator
from holoscan.operators import (
    FormatConverterOp,
    PingTensorTxOp,
    SegmentationPostprocessorOp,
    VideoStreamRecorderOp,
    VideoStreamReplayerOp,
)
from holoscan.resources import (
    BlockMemoryPool,
    RMMAllocator,
    StreamOrderedAllocator,
    UnboundedAllocator,
)


class CppStage:
    on_device = False

    @classmethod
    def allocator(cls, app, name):
        return UnboundedAllocator(app, name=f"{name}_pool")


class OnBlocks:
    @classmethod
    def allocator(cls, app, name):
        """A block for each frame, so that stock never runs out however the queues fill."""
        sizes = {"block_size": 4 * 24 * cls.rows, "num_blocks": app.frames + 4}
        return BlockMemoryPool(app, storage_type=1, name=f"{name}_pool", **sizes)


class OnRmm:
    @classmethod
    def allocator(cls, app, name):
        sizes = {"device_memory_initial_size": "8MB", "device_memory_max_size": "512MB"}
        sizes |= {"host_memory_initial_size": "4MB", "host_memory_max_size": "64MB"}
        return RMMAllocator(app, name=f"{name}_pool", **sizes)


class OnStreamOrdered:
    @classmethod
    def allocator(cls, app, name):
        sizes = {"device_memory_initial_size": "8MB", "device_memory_max_size": "512MB"}
        return StreamOrderedAllocator(app, name=f"{name}_pool", **sizes)


class OnItsOwnAllocator:
    @classmethod
    def allocator(cls, app, name):
        return None


class HasPoolsAsInCpp:
    """Its pools are always of the stock classes, as those of a C++ app are."""

    @classmethod
    def launch(cls):
        stock = importlib.import_module("holoscan.resources._resources")
        names = ("BlockMemoryPool", "RMMAllocator", "StreamOrderedAllocator")
        globals().update({name: getattr(stock, name) for name in names})
        super().launch()


class AsksForMoreThanThePoolHas:
    """A source with a condition that the stock RMMAllocator always meets."""

    @classmethod
    def add_to(cls, app, name, conditions):
        sizes = {
            f"{kind}_memory_{size}_size": "1MB"
            for kind in ("device", "host")
            for size in ("initial", "max")
        }
        pool = RMMAllocator(app, name=f"{name}_pool", **sizes)
        room = MemoryAvailableCondition(app, allocator=pool, min_bytes=2**22, name=f"{name}_room")
        return super().add_to(app, name, [*conditions, room])


class Converter(CppStage):
    input_ports, output_port = ("source_video",), "tensor"

    @classmethod
    def add_to(cls, app, name, conditions):
        pool = cls.allocator(app, name)
        return FormatConverterOp(app, pool=pool, out_dtype="float32", name=name)


class Segmenter(CppStage):
    input_ports, output_port = ("in_tensor",), "out_tensor"

    @classmethod
    def add_to(cls, app, name, conditions):
        return SegmentationPostprocessorOp(app, allocator=cls.allocator(app, name), name=name)


class Ping(CppStage):
    """Its frames are never written."""

    @classmethod
    def add_to(cls, app, name, conditions):
        options = {"rows": cls.rows, "columns": 8, "channels": 3, "tensor_name": "", "name": name}
        storage = "device" if cls.on_device else "system"
        allocator = cls.allocator(app, name)
        return PingTensorTxOp(
            app, *conditions, allocator=allocator, storage_type=storage, **options
        )


class IgnoresBlankFrames:
    def handle(self, messages, *contexts):
        ports = zip(self.senders, messages, strict=True)
        super().handle([it for port, it in ports if port not in self.blank_senders], *contexts)


class Replayer(CppStage):
    """It plays a clip that another small app records first."""

    output_port, folder = "output", None

    @classmethod
    def add_to(cls, app, name, conditions):
        clip = {"directory": cls.folder, "basename": "clip", "realtime": False}
        return VideoStreamReplayerOp(app, allocator=cls.allocator(app, name), name=name, **clip)

    @classmethod
    def prepare(cls, frames):
        xp, numbers = importlib.import_module("cupy") if cls.on_device else np, iter(range(frames))
        cls.folder = tempfile.mkdtemp(prefix="clip-")  # a name that no cleaner of a twin's removes
        atexit.register(shutil.rmtree, cls.folder)

        class Camera(Operator):
            def setup(self, spec):
                spec.output("out")

            def compute(self, op_input, op_output, context):
                op_output.emit({"": blend(xp, cls.rows, next(numbers), [])}, "out")

        class Recording(Application):
            def compose(self):
                recorder = VideoStreamRecorderOp(self, directory=cls.folder, basename="clip")
                self.add_flow(Camera(self, CountCondition(self, frames), name="camera"), recorder)

        Recording([sys.executable, "recording"]).run()
