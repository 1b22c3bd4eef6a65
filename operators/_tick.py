"""One call of an operator: its inputs, its buffers and its outputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from holopool import _core
from holopool._errors import OutOfMemoryError
from holopool._holoscan.gxf.messages import AnyTensor
from holopool._libraries.streams import current_streams
from holopool._memory.arguments import Shape
from holopool._memory.buffer import Buffer
from holopool._memory.messages import converted, is_a
from holopool.operators._incoming import as_an_array, declared
from holopool.operators._outgoing import as_tensors, emit_in_another_form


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

    def receive(self, port: str = "in", **options: Any) -> Any:
        """What was sent, with CuPy or NumPy arrays for its tensors and buffers. No copy.

        An empty port gives {}, a bare tensor {"": array}, and a port with several senders a tuple.
        """
        message = self.op_input.receive(port, **options)
        if self.stream is None and (arrays := _core.as_host_arrays(message)) is not None:
            return arrays
        return self._taken_in(message, port, as_an_array)

    def receive_tensors(self, port: str = "in", **options: Any) -> Any:
        """As `receive`, with nothing converted. Work on `stream` may use it from now on."""
        return self._taken_in(self.op_input.receive(port, **options), port, declared)

    def _taken_in(self, message: Any, port: str, convert: Callable[[Any, int | None], Any]) -> Any:
        stream = self.stream
        if message is None:
            return {}
        if stream is not None:
            # Holoscan's synchronize_streams makes its event on the current device, not ours.
            for upstream in self._streams_on(port) - {None, stream}:
                _core.Event(upstream, self._device).make_wait(stream, self._device)
            for current in current_streams(self._device) - {stream}:
                _core.follow_stream(current, stream, self._device)
        if is_a(message, AnyTensor):
            return {"": convert(message, stream)}
        return converted(message, lambda item: convert(item, stream))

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
            if error._can_never_fit:
                raise
            self._operator.dropped_frames += 1
            return None

    def emit(self, tensors: Any, port: str = "out", **options: Any) -> None:
        """Send any message, with the stream. Its arrays reach C++ operators too."""
        if self.stream is not None:
            self.op_output.set_cuda_stream(self.stream, port)
        message = (
            tensors
            if options.get("emitter_name")
            else _core.all_unordered(tensors) or as_tensors(tensors)
        )
        if message is not None:
            self._send(message, port, **options)
        else:
            emit = partial(self._send, port=port, **options)
            emit_in_another_form(tensors, self._operator._receivers_of(port), emit, self._operator)

    def _send(self, message: Any, port: str, **options: Any) -> None:
        """Receivers wait for this operator's stream alone, so that must follow the current one."""
        if self.stream is not None:
            for current in current_streams(self._device) - {self.stream}:
                _core.follow_stream(self.stream, current, self._device)
        self.op_output.emit(message, port, **options)
