"""For scripts that run in a child process, on the simulator or on a GPU."""

import functools
import os

import simulator


@functools.cache
def cuda_runtime():
    if "SIMULATOR_SEED" in os.environ:
        return simulator.load()
    from support.gpu import Gpu

    return Gpu()


def as_tensor(buffer):
    """With no stream ordered after it, which Holoscan's own conversion would do."""
    from holopool.operators._outgoing import as_tensors

    from holoscan.core import Tensor

    return Tensor.from_dlpack(as_tensors({"": buffer})[""])
