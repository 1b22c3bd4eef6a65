"""A stream of an app's own, from each library that can make one."""

import importlib
import sys

import wrapt

from support import torch_stand_in

NON_BLOCKING = ("CuPy", "PyTorch")
KINDS = (*NON_BLOCKING, "blocking CuPy", "PyTorch's own with", "external CuPy", "external PyTorch")


def load_torch(cuda):
    """Real PyTorch on a GPU, and the stand-in on the simulator."""
    if cuda.name == "gpu":
        torch = importlib.import_module("torch")
        torch.cuda.init()
        return torch
    sys.modules["torch"] = torch = torch_stand_in.make(cuda)
    wrapt.notify_module_loaded(torch)
    return torch


class SideStream:
    """`ptr` is its handle, and `current()` makes it the library's current stream."""

    def __init__(self, cuda, kind):
        if kind.startswith("external"):  # made where neither library sees it
            self._made = cuda.stream(blocking=False)
        if "CuPy" in kind:
            streams = importlib.import_module("cupy").cuda
            stream = (
                streams.ExternalStream(self._made.ptr)
                if kind == "external CuPy"
                else streams.Stream(non_blocking=kind == "CuPy")
            )
            self.ptr, self.current = stream.ptr, lambda: stream
        else:
            streams = sys.modules["torch"].cuda
            stream = (
                streams.ExternalStream(self._made.ptr)
                if kind == "external PyTorch"
                else streams.Stream()
            )
            self.ptr = stream.cuda_stream
            self.current = lambda: stream if "with" in kind else streams.stream(stream)
