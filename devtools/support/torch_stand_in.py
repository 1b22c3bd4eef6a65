"""PyTorch's streams and graphs, on the simulator. A CUDA build of PyTorch cannot run there.

It behaves as torch/cuda/streams.py and c10/cuda/CUDAStream.cpp do in PyTorch 2.13: streams come in
turn from a pool of 32, are non-blocking and are never destroyed, and the current stream belongs to
the OS thread. It has no tensors. The GPU kit runs the same tests with real PyTorch.
"""

import contextlib
import functools
import itertools
import threading
from types import ModuleType, SimpleNamespace

_POOL_SIZE = 32


@functools.cache
def _pooled(runtime, index):
    return runtime.stream(blocking=False)


def make(runtime):
    turns, current_ids = itertools.cycle(range(_POOL_SIZE)), {}

    class Stream:
        """An id is 0 for the default stream, odd for a pool's, or an external one's handle."""

        def __new__(cls, device=None, priority=0, *, stream_id=None, stream_ptr=None, **_):
            self = super().__new__(cls)
            self.device_index = 0
            self.stream_id = stream_ptr or (2 * next(turns) + 1 if stream_id is None else stream_id)
            is_pooled = self.stream_id % 2
            self.cuda_stream = (
                _pooled(runtime, self.stream_id // 2).ptr if is_pooled else self.stream_id
            )
            return self

        # PyTorch has these two in C++, where they do not go through set_stream.
        def __enter__(self):
            self._earlier = current_stream().stream_id
            current_ids[threading.get_native_id()] = self.stream_id
            return self

        def __exit__(self, *exception):
            current_ids[threading.get_native_id()] = self._earlier

    class ExternalStream(Stream):
        def __new__(cls, stream_ptr, device=None):
            return super().__new__(cls, stream_ptr=stream_ptr)

    class CUDAGraph:
        def capture_begin(self):
            self._capture = runtime.capture(current_stream().cuda_stream)
            self._graph = self._capture.__enter__()

        def capture_end(self):
            vars(self).pop("_capture").__exit__(None, None, None)

        def replay(self):
            self._graph.launch(current_stream().cuda_stream)

    def current_stream(device=None):
        return Stream(stream_id=current_ids.get(threading.get_native_id(), 0), device_index=0)

    def set_stream_by_id(stream_id, device_index, device_type):
        current_ids[threading.get_native_id()] = stream_id

    def set_stream(stream):
        cuda._set_stream_by_id(stream.stream_id, stream.device_index, 1)

    @contextlib.contextmanager
    def stream(wanted):
        earlier = current_stream()
        cuda.set_stream(wanted)
        try:
            yield
        finally:
            cuda.set_stream(earlier)

    torch = ModuleType("torch")
    torch.cuda = cuda = SimpleNamespace(
        Stream=Stream,
        ExternalStream=ExternalStream,
        CUDAGraph=CUDAGraph,
        current_stream=current_stream,
        default_stream=lambda: Stream(stream_id=0, device_index=0),
        _set_stream_by_id=set_stream_by_id,
        set_stream=set_stream,
        stream=stream,
        is_initialized=lambda: True,
        device_count=lambda: 0,  # so that nobody asks for its allocator's statistics
    )
    return torch
