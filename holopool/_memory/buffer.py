"""Buffers, and the stream rules of each protocol that exports them."""

import math
from typing import Any, SupportsIndex

import numpy as np

from holopool import _core
from holopool._config.sizes import whole_number
from holopool._core import HostWait, Kind
from holopool._cudart import LEGACY_STREAM
from holopool._errors import ConfigError, InvalidBufferError
from holopool._libraries.streams import note_export
from holopool._memory.arguments import (
    Size,
    StreamLike,
    to_count,
    to_size,
    to_stream,
)
from holopool._memory.dtypes import to_dtype

DLPACK_CPU, DLPACK_CUDA, DLPACK_PINNED, DLPACK_MANAGED = 1, 2, 3, 13
_DLPACK_DEVICES = {
    Kind.system: DLPACK_CPU,
    Kind.device: DLPACK_CUDA,
    Kind.pinned: DLPACK_PINNED,
    Kind.managed: DLPACK_MANAGED,
}
NO_SYNC = -1  # DLPack's `stream` for a consumer that orders its own work


class Buffer(_core.Buffer):
    """Pooled memory with a shape and a dtype, in C order.

    The memory returns to its pool when the buffer is freed or dropped, and so are all its views
    and exports. Buffers come from an allocator's `empty`, `zeros` and `from_array`.
    """

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype.dtype

    @property
    def itemsize(self) -> int:
        return self._dtype.size

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def memory(self) -> str:
        """ "device", "pinned", "managed" or "system"."""
        return self._kind.name

    @property
    def dev_id(self) -> int | None:
        """The CUDA device, or None for system memory."""
        return None if self._kind == Kind.system else self._device

    def view(self, offset: Size = 0, nbytes: Size | None = None) -> "Buffer":
        """A range of bytes, with no copy. It keeps the whole block alive."""
        start = to_size(offset)
        length = max(0, self.nbytes - start) if nbytes is None else to_size(nbytes)
        return self._view(start, length, "uint8")

    def slice(
        self, offset: SupportsIndex = 0, count: SupportsIndex | None = None, dtype: Any = None
    ) -> "Buffer":
        """A range of elements of `dtype`, by default its own, with no copy."""
        item = self._dtype if dtype is None else to_dtype(dtype)
        start = to_count(to_count(offset, "offset") * item.size, "offset in bytes")
        if self.ptr % item.dtype.alignment:
            raise InvalidBufferError(f"this view's address is not aligned for {item.dtype}")
        rest = max(0, self.nbytes - start) // item.size
        return self._view(start, rest if count is None else to_count(count, "count"), item.dtype)

    def array(self) -> Any:
        """A CuPy view of device or managed memory, or a NumPy view of the others. No copy."""
        if (array := _core.as_numpy_array(self, False)) is not None:
            return array
        import cupy

        with cupy.cuda.Device(self.dev_id):
            note_export(self.ptr, cupy.cuda.get_current_stream().ptr, orders_it=True)
            memory = cupy.cuda.UnownedMemory(self.ptr, self.nbytes, self._export(True), self.dev_id)
            return cupy.ndarray(self.shape, self.dtype, cupy.cuda.MemoryPointer(memory, 0))

    def record_stream(self, stream: StreamLike) -> None:
        """Say that work on `stream` uses this buffer, so that reuse waits for it."""
        record_stream(self, stream)

    def prefetch(self, to: str | int = "device", *, stream: StreamLike = None) -> bool:
        """Start moving managed memory to "device", "host" or a device's number.

        Returns False, and does nothing, on a device that cannot prefetch.
        """
        device = self.dev_id
        if self._kind != Kind.managed or device is None:
            raise InvalidBufferError(f"only managed memory can be prefetched, not {self.memory}")
        target = (
            {"device": device, "host": -1}.get(to) if isinstance(to, str) else to_count(to, "to")
        )
        if target is None or target >= _core.device_count():
            raise ConfigError(
                f'cannot prefetch to {to!r}; give "device", "host" or a device number'
            )
        if not _core.can_prefetch(device) or (target >= 0 and not _core.can_prefetch(target)):
            return False
        handle = LEGACY_STREAM if stream is None else to_stream(stream)
        if block := _core.hold(self.ptr):
            _core.make_follow(block.address, handle)
            _core.prefetch(block.address, self.nbytes, target, handle, device)
            _core.mark_stream(block.address, handle)
        return True

    def __copy__(self) -> "Buffer":
        """An equal buffer from the same pool, with memory of its own. It waits for the copy."""
        from holopool._memory import buffer_copies  # which needs this module

        return buffer_copies.copy_of(self)

    def __deepcopy__(self, memo: object) -> "Buffer":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        from holopool._memory import buffer_copies

        return Buffer._from_pickle, buffer_copies.state_of(self)

    @classmethod
    def _from_pickle(cls, *state: Any) -> "Buffer":
        """Stored pickles name this method."""
        from holopool._memory import buffer_copies

        return buffer_copies.from_state(*state)

    def __enter__(self) -> "Buffer":
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.freed:
            self.free()

    def __repr__(self) -> str:
        place = self.memory if self.dev_id is None else f"{self.memory}:{self.dev_id}"
        label = "" if self.label is None else f" {self.label!r}"
        state = "freed" if self.freed else f"at {self.ptr:#x}"
        return f"<Buffer{label} {self.shape} {self.dtype}, {self.nbytes} bytes, {place}, {state}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        on_device = self._kind in (Kind.device, Kind.managed)
        return _DLPACK_DEVICES[self._kind], (self.dev_id or 0) if on_device else 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self._dtype.dlpack_code is None:
            raise BufferError("DLPack has no structured dtypes; use array(), or view() for bytes")
        device = self.__dlpack_device__()
        address, on_gpu = self.ptr, (DLPACK_CUDA, self._device or 0)
        if dl_device is not None and tuple(dl_device) != device:
            if tuple(dl_device) == (DLPACK_CPU, 0) and self._kind != Kind.device:
                device = (DLPACK_CPU, 0)
            elif tuple(dl_device) == on_gpu and self._kind == Kind.pinned:
                device = on_gpu
            else:
                raise BufferError(f"cannot export {self.memory} memory to device {dl_device}")
        if copy:
            raise BufferError("a Buffer exports without a copy; use the allocator's from_array()")
        if stream is not None and (whole_number(stream) is None or stream == 0 or stream < NO_SYNC):
            raise ValueError(f"DLPack forbids stream={stream!r}; the legacy default stream is 1")

        # Only a GPU names a stream, and it cannot use write-combined memory's host address.
        names_a_stream = stream not in (None, NO_SYNC) and dl_device is None
        if self._kind == Kind.pinned and (device == on_gpu or names_a_stream):
            address = _core.device_address(address)
            device = on_gpu if address != self.ptr else device

        if stream is None and device[0] != DLPACK_CUDA:
            _core.wait_on_host(self.ptr, HostWait.for_cpu)  # this consumer may be the CPU
        on_cpu = stream is None and device[0] in (DLPACK_CPU, DLPACK_PINNED)
        if self._device is not None:
            note_export(self.ptr, stream, orders_it=stream != NO_SYNC and not on_cpu)
        return self._capsule(address, *device, max_version is not None and max_version[0] >= 1)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._kind not in (Kind.device, Kind.managed):
            raise AttributeError(f"{self.memory} memory has no __cuda_array_interface__")
        interface = self._interface()
        return interface | {"stream": _core.stream_to_wait_for(self.ptr)}

    @property
    def __array_struct__(self) -> object:
        """NumPy prefers this to `__array_interface__`, and its capsule ends the export.

        The buffer protocol would do that too, but PyTorch reads it as raw float32 whatever it says.
        """
        if self._kind == Kind.device or not self._dtype.has_a_typestr:
            raise AttributeError(f"{self.dtype} in {self.memory} memory has no __array_struct__")
        return _core.as_numpy_array(self, True).__array_struct__

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self._kind == Kind.device:
            raise AttributeError("device memory has no __array_interface__")
        _core.wait_on_host(self.ptr, HostWait.for_cpu)
        return self._interface()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        # Without this, NumPy would wrap a device buffer in an array of objects.
        if self._kind == Kind.device:
            # CuPy ends up here too, with a dtype that its own interface cannot describe.
            hint = "" if self._dtype.has_a_typestr else f", or array() to give {self.dtype} to CuPy"
            raise TypeError(f"the CPU cannot read device memory; use the allocator's copy(){hint}")
        array = np.asarray(_core.as_numpy_array(self, True), dtype)
        return array.copy() if copy else array

    def _interface(self) -> dict[str, Any]:
        if not self._dtype.has_a_typestr:  # it would be read as raw bytes
            raise AttributeError(f"an array interface cannot describe {self.dtype}; use array()")
        interface = {"version": 3, "shape": self.shape, "typestr": self.dtype.str}
        return interface | {_DataKey.of(self): (self.ptr, False)}


class _DataKey(str):
    """The key "data" of an array interface, which notices that it is looked up.

    These consumers keep the Buffer and never say when they are done, so its block must last as long
    as it does. But `hasattr` fetches the interface too, and only a consumer reads the address.
    """

    _buffer: Buffer
    _export: _core.Export

    @classmethod
    def of(cls, buffer: Buffer) -> "_DataKey":
        key = cls("data")
        key._buffer, key._export = buffer, buffer._export(False)
        return key

    def __eq__(self, other: object) -> bool:
        self._keep_the_block()
        return str.__eq__(self, other)

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        self._keep_the_block()  # for whoever reads the copy
        return str, ("data",)

    def _keep_the_block(self) -> None:
        self._export.may_have_unknown_readers()
        self._buffer._kept_export = self._export
        if self._buffer._device is not None and not self._buffer.freed:
            note_export(self._buffer.ptr)


def address_of(target: Any) -> int:
    """Where a buffer, array or tensor begins. It starts no transfer and waits for no stream."""
    if isinstance(target, Buffer):
        return target.ptr
    if isinstance(target, np.ndarray):
        return int(target.ctypes.data)
    if hasattr(target, "data_ptr"):  # PyTorch
        return int(target.data_ptr())
    data = getattr(target, "data", target)  # CuPy and Holoscan
    address = whole_number(getattr(data, "ptr", data))
    if address is not None and address >= 0:
        return address
    for name in ("__cuda_array_interface__", "__array_interface__"):
        if hasattr(target, name):
            return int(getattr(target, name)["data"][0])
    raise TypeError(f"cannot find the address of a {type(target).__name__}; give a tensor or array")


def record_stream(target: Any, stream: StreamLike) -> bool:
    """Say that work on `stream` uses a buffer, tensor, array or address, so reuse waits for it.

    Any address inside a block protects all of it. Returns False for memory that is not holopool's.
    None stands for the legacy default stream.
    """
    return _core.name_stream(address_of(target), LEGACY_STREAM if stream is None else stream)


_core.set_buffer_type(Buffer)
