"""An app that knows nothing of holopool, and sizes its pools in code.

A camera, two converters and a sink. Arguments: the pools' name ("" for none), and their blocks.
"""

import sys

from support.stock import printer, run

from holoscan.conditions import CountCondition
from holoscan.operators import FormatConverterOp, PingTensorTxOp
from holoscan.resources import BlockMemoryPool, CudaStreamPool

named, BLOCKS = {"name": sys.argv[1]} if sys.argv[1] else {}, int(sys.argv[2])


def compose(app):
    streams = {"cuda_stream_pool": CudaStreamPool(app)}
    frames = BlockMemoryPool(app, 1, 2**16, BLOCKS, **named)
    shape = {"rows": 128, "columns": 128, "channels": 3, "storage_type": "device"}
    camera = PingTensorTxOp(
        app, CountCondition(app, 60), allocator=frames, name="camera", **shape, **streams
    )
    convert = FormatConverterOp(
        app,
        pool=BlockMemoryPool(app, 1, 2**20, BLOCKS, **named),
        in_tensor_name="tensor",
        out_dtype="float32",
        name="convert",
        **streams,
    )
    back = FormatConverterOp(
        app,
        pool=BlockMemoryPool(app, 1, 2**18, BLOCKS, **named),
        in_dtype="float32",
        out_dtype="rgb888",
        name="back",
        **streams,
    )
    app.add_flow(camera, convert)
    app.add_flow(convert, back)
    app.add_flow(back, printer(app, lambda frame: str(frame.shape).encode()))


run(compose)
