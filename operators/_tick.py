"""One call of an operator: its inputs, its buffers and its outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from holopool import Buffer, OutOfMemoryError, _core
from holopool._memory.arguments import Shape
from holopool._memory.buffer import DLPACK_CUDA, DLPACK_MANAGED, NO_SYNC, address_of
from holopool.resources._messages import note_copied_to_be_sent
from holopool.resources._receipts import AnyTensor, note_passed_on, note_receipt

from holoscan.core import Tensor


class Tick:
    """What `PooledOperator.process` is given. `stream` is None on the host back end."""

    def __init__(
        self,
        operator: Any,
        stream: int | None,
        op_input: Any,
        op_output: Any,
        context: Any,
        device: int,
    ) -> None:
        self.stream = stream
        self.op_input, self.op_output, self.context = op_input, op_output, context
        self._operator, self._device = operator, device

    def receive(self, port: str = "in") -> dict[str, Any]:
        """The tensors on a port, by name, as CuPy or NumPy arrays. No copy."""
        return {name: _as_array(tensor) for name, tensor in self.receive_tensors(port).items()}

    def receive_tensors(self, port: str = "in") -> dict[str, Any]:
        """As `receive`, as Holoscan tensors. Work on `stream` may use them from now on."""
        message = self.op_input.receive(port)
        if message is None:
            return {}
        tensors = dict(message) if isinstance(message, Mapping) else {"": message}
        if not all(isinstance(tensor, AnyTensor) for tensor in tensors.values()):
            raise TypeError(f"port {port!r} got something other than a dict of tensors")

        if self.stream is not None:
            # Holoscan's synchronize_streams makes its event on the current device, not ours.
            for upstream in self._streams_on(port) - {None, self.stream}:
                _core.Event(upstream, self._device).make_wait(self.stream, self._device)
        for tensor in tensors.values():
            if note_receipt(tensor, from_a_share=True) and self.stream is not None:
                _core.name_stream(address_of(tensor), self.stream)
        return tensors

    def _streams_on(self, port: str) -> set[Any]:
        _core.ignore_streams(True)
        try:
            return set(self.op_input.receive_cuda_streams(port))
        finally:
            _core.ignore_streams(False)

    def empty(self, shape: Shape, dtype: Any = "uint8", **options: Any) -> Buffer:
        """The allocator's `empty`, on this operator's stream."""
        buffer: Buffer = self._operator.allocator.empty(shape, dtype, stream=self.stream, **options)
        return buffer

    def empty_or_drop(self, shape: Shape, dtype: Any = "uint8", **options: Any) -> Buffer | None:
        """As `empty`. If the pool is full it gives None, and adds one to `dropped_frames`."""
        heap: _core.Heap = self._operator.allocator._heap
        try:
            return heap.empty_unless_full(shape, dtype, stream=self.stream, **options)
        except OutOfMemoryError as error:
            if error._hopeless:
                raise
            self._operator.dropped_frames += 1
            return None

    def emit(self, tensors: Mapping[str, Any], port: str = "out") -> None:
        """Send buffers, arrays or tensors by name, in the form that C++ operators can read."""
        if not isinstance(tensors, Mapping):
            raise TypeError('emit takes a dict, such as {"image": buffer}')
        message = {name: _as_tensor(name, value) for name, value in tensors.items()}
        for tensor in message.values():
            note_passed_on(tensor)
        if self.stream is not None:
            self.op_output.set_cuda_stream(self.stream, port)
        self.op_output.emit(message, port)


class _WithoutSync:
    """Holoscan asks DLPack to order the legacy stream, a barrier. The message has the stream."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.__dlpack_device__ = source.__dlpack_device__

    def __dlpack__(self, **_: object) -> Any:
        takes_a_stream = isinstance(self._source, Buffer) or _is_on_device(self._source)
        return self._source.__dlpack__(stream=NO_SYNC if takes_a_stream else None)


def _is_on_device(tensor: Any) -> bool:
    return int(tensor.__dlpack_device__()[0]) in (DLPACK_CUDA, DLPACK_MANAGED)


def _as_tensor(name: str, value: Any) -> Any:
    if isinstance(value, AnyTensor):
        return value
    if not hasattr(value, "__dlpack__"):
        raise TypeError(
            f"{name!r} is a {type(value).__name__}, and C++ operators would lose the message; "
            "emit only buffers, arrays and tensors, and put the rest in self.metadata"
        )
    # Some C++ operators ignore strides.
    if hasattr(value, "flags") and not value.flags.c_contiguous:
        note_copied_to_be_sent(value)
        value = value.copy(order="C")
    elif hasattr(value, "contiguous"):
        value = value.contiguous()
    return Tensor.from_dlpack(_WithoutSync(value))


def _as_array(tensor: Any) -> Any:
    if not _is_on_device(tensor):
        _core.wait_on_host(address_of(tensor), _core.HostWait.for_cpu)
        return np.asarray(tensor)
    import cupy

    # Not through DLPack, which would order the stream a second time.
    interface = tensor.__cuda_array_interface__
    device = tensor.__dlpack_device__()[1]
    memory = cupy.cuda.UnownedMemory(address_of(tensor), tensor.nbytes, tensor, device)
    pointer = cupy.cuda.MemoryPointer(memory, 0)
    return cupy.ndarray(tensor.shape, interface["typestr"], pointer, interface.get("strides"))
