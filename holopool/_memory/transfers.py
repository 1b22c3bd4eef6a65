"""Copies and fills, ordered after the work that their ends are known to have."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.heap_config import HeapConfig, SubheapConfig
from holopool._config.identity import Identity
from holopool._config.schemas import UNBOUNDED
from holopool._config.sizes import MB
from holopool._core import Kind, MemorySource
from holopool._cudart import PER_THREAD_STREAM
from holopool._errors import CaptureError
from holopool._memory import strided
from holopool._memory.arguments import StreamLike, to_stream
from holopool._memory.ends import packed_if_on_the_host
from holopool._memory.failures import FailureExplainer
from holopool._memory.spans import Span, span_of

_STAGING_BYTES = 8 * MB
_NARROWEST_ROW = 64

# Arrays that are not ours, each kept until the event after its copy has finished.
_Flight = tuple[_core.Event, list[object]]
_in_flight: dict[tuple[int, int, int], deque[_Flight]] = {}  # by stream
_lock = threading.RLock()


def _forget_the_parents_copies() -> None:
    """A child cannot query their events, and the lock may have been held."""
    global _lock
    _lock = threading.RLock()
    _in_flight.clear()


os.register_at_fork(after_in_child=_forget_the_parents_copies)


def copy(to: Span, source: Span, stream: StreamLike) -> None:
    if to.strides or source.strides:
        return _copy_with_gaps(to, source, stream)
    with _ordered([to, source], stream) as queue:
        if not to.nbytes:
            return
        if queue is None:
            ctypes.memmove(to.address, source.address, to.nbytes)
        elif _are_on_two_devices(to, source):
            _copy_between_devices(to, source, *queue)
        else:
            _core.copy(to.address, source.address, to.nbytes, *queue)


def _are_on_two_devices(to: Span, source: Span) -> bool:
    return to.kind == source.kind == Kind.device and to.device != source.device


def _copy_with_gaps(to: Span, source: Span, stream: StreamLike) -> None:
    if _are_on_two_devices(to, source):
        with _staging_heap(to.device).empty(to.nbytes, stream=stream) as staging:
            packed = span_of(staging, writing=True, default_device=None)
            copy(packed, source, stream)
            copy(to, packed, stream)
        return
    if _device_for([to, source], stream) is None:
        with _ordered([to, source], stream):
            strided.as_array(to)[...] = strided.as_array(source).reshape(to.shape)
        return
    rectangles = strided.rectangles(to, source)
    # CUDA is slow with many small pieces, and it too reads pageable memory at once.
    is_tidy = rectangles and len(rectangles) == 1 and rectangles[0].width >= _NARROWEST_ROW
    if (
        not is_tidy
        and source.strides
        and (source.kind == Kind.system or (rectangles is None and source.kind != Kind.device))
    ):
        return copy(to, packed_if_on_the_host(source, stream), stream)
    if rectangles is None:
        raise strided.too_scattered()
    with _ordered([to, source], stream) as queue:
        assert queue
        for rectangle in rectangles:
            _core.copy_rows(*rectangle, *queue)


def fill(to: Span, value: int, stream: StreamLike) -> None:
    # cudaMemsetAsync cannot reach system memory.
    if to.kind == Kind.system and to.device is not None and stream is not None:
        _core.Event(to_stream(stream), to.device).synchronize()
        stream = None
    with _ordered([to], stream) as queue:
        if queue is None:
            ctypes.memset(to.address, value, to.nbytes)
        elif to.nbytes:
            _core.fill(
                _core.device_address(to.address) if to.kind == Kind.pinned else to.address,
                value,
                to.nbytes,
                *queue,
            )


def release_finished() -> None:
    """A stream's copies finish in order, so only its first is asked about."""
    if not _in_flight:
        return
    finished = []  # dropped once the lock is free, since a finaliser may copy
    with _lock:
        for stream, flights in list(_in_flight.items()):
            while flights and flights[0][0].finished():
                finished.append(flights.popleft())
            if not flights:
                _in_flight.pop(stream, None)


def _device_for(ends: list[Span], stream: StreamLike) -> int | None:
    """None if the CPU is to do the work."""
    on_device = [end for end in ends if end.kind in (Kind.device, Kind.managed)]
    devices = [end.device for end in on_device + ends if end.device is not None]
    return devices[0] if devices and (stream is not None or on_device) else None


@contextmanager
def _ordered(ends: list[Span], stream: StreamLike) -> Iterator[tuple[int, int] | None]:
    """Gives the stream and device to queue the work on, or None if the CPU is to do it now."""
    release_finished()
    handle = None if stream is None else to_stream(stream)
    device = _device_for(ends, stream)
    if device is None:
        for end in ends:
            _core.wait_on_host(end.address, _core.HostWait.all_named)
        yield None
        return

    blocking = handle is None
    if handle is None:
        # Ordered with the legacy stream, as cudaMemcpy is, yet no barrier for the app's streams.
        handle = PER_THREAD_STREAM
    foreign = [end.owner for end in ends if not end.pooled]
    if foreign and not blocking and _core.is_capturing(handle, device):
        raise CaptureError(
            "a CUDA graph cannot hold a copy or fill of memory that is not a pool's, since nothing "
            "would keep that memory for as long as the graph. Use a pool's buffer for each end, or "
            "make the call before the capture begins"
        )
    for end in ends:
        _core.make_follow(end.address, handle, device)
        is_on_this_stream = (end.producer, end.device) == (handle, device)
        if end.producer is not None and end.device is not None and not is_on_this_stream:
            _core.Event(end.producer, end.device).make_wait(handle, device)
    try:
        yield handle, device
        if blocking:
            _core.Event(handle, device).synchronize()
            return
        for end in ends:
            _core.mark_stream(end.address, handle, device)
        if foreign:
            flight = _core.Event(handle, device), foreign
            key = handle, device, threading.get_ident() * (handle == PER_THREAD_STREAM)
            with _lock:
                _in_flight.setdefault(key, deque()).append(flight)
    except BaseException:  # Ctrl-C too
        # Some of the work may be queued, with nothing to protect its ends.
        _core.wait_for_device(device)
        raise


def _copy_between_devices(to: Span, source: Span, stream: int, device: int) -> None:
    assert to.device is not None
    assert source.device is not None
    if _have_peer_access(to.device, source.device):
        # CUDA's memory pools ignore cudaDeviceEnablePeerAccess, so each is granted access too.
        _core.grant_access(source.address, to.device)
        _core.grant_access(to.address, source.device)
        _core.copy_peer(to.address, to.device, source.address, source.device, to.nbytes, stream)
        return

    heap = _staging_heap(device)
    with heap.empty(min(to.nbytes, _STAGING_BYTES), stream=stream) as staging:
        for done in range(0, to.nbytes, staging.nbytes):
            step = min(staging.nbytes, to.nbytes - done)
            _core.copy(staging.ptr, source.address + done, step, stream, device)
            _core.copy(to.address + done, staging.ptr, step, stream, device)


def _have_peer_access(one: int, other: int) -> bool:
    return _core.enable_peer_access(one, other) and _core.enable_peer_access(other, one)


@cache
def _staging_heap(device: int) -> _core.Heap:
    """Apart from the user's allocators, so that a copy never fails on their caps."""
    pool = SubheapConfig(Kind.pinned, MemorySource.pinned, release_threshold=_STAGING_BYTES)
    config = HeapConfig((pool,), cuda=True, device=device)
    return _core.Heap(
        config,
        FailureExplainer(AllocatorInfo(Identity(UNBOUNDED.name, "peer staging"), {}, {}, config)),
    )
