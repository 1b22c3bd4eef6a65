"""Races that the pool must win. Each is first run with no guard, to show that it can be lost."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from holopool import _core, _cudart
from holopool._cli.checks.check import Check
from holopool._config.schemas import RMM, UNBOUNDED
from holopool._errors import CudaError
from holopool._memory.allocator import Allocator

_SIZE, _OLD, _NEW = 64 << 10, 7, 9
_STALL_MICROSECONDS, _ATTEMPTS = 100_000, 4
_THREAD_LOCAL_CAPTURE = 1
REPORT_IT = "Do not use holopool on this GPU, and report this with `holopool doctor --json`"


@cache
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL(_cudart.loaded_path("libcudart.so"))


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_runtime(), name)(*arguments):
        raise CudaError(f"{name} failed with status {status}")


def _new_stream(blocking: bool = False) -> int:
    handle = ctypes.c_void_p()
    _call("cudaStreamCreateWithFlags", ctypes.byref(handle), 0 if blocking else 1)
    return handle.value or 0


class _SlowReader:
    """Copies from an address, on a stream that is held back for a while."""

    def __init__(self, blocking: bool = False) -> None:
        self.stream = _new_stream(blocking)
        self._allocator = Allocator(UNBOUNDED, "reader", {})
        self._copy = self._allocator.empty(_SIZE)

    def start(self, address: int) -> None:
        sleep, time = ctypes.CDLL(None).usleep, ctypes.c_void_p(_STALL_MICROSECONDS)
        _call("cudaLaunchHostFunc", ctypes.c_void_p(self.stream), sleep, time)
        _core.copy(self._copy.ptr, address, _SIZE, self.stream, 0)
        self.done = _core.Event(self.stream, 0)

    def saw_the_old_bytes(self) -> bool:
        self.done.synchronize()
        seen = np.empty(_SIZE, "uint8")
        self._allocator.copy(seen, self._copy)
        return bool((seen == _OLD).all())


def _reuse(memory: str, declared: bool, guarded: bool) -> bool:
    """A pool of one block hands it out again while the reader is still to read it."""
    sizes = {f"{kind}_memory_max_size": f"{_SIZE}B" for kind in ("device", "host")}
    pool, reader = Allocator(RMM, "race", sizes), _SlowReader(blocking=not declared)
    writer = _new_stream()
    buffer = pool.empty(_SIZE, memory=memory, stream=writer if declared else None)
    pool.fill(buffer, _OLD)
    reader.start(buffer.ptr)
    if guarded:
        if declared:
            buffer.record_stream(reader.stream)
        buffer.free()
        buffer = pool.empty(_SIZE, memory=memory, stream=writer)
    if memory == "pinned":
        ctypes.memset(buffer.ptr, _NEW, _SIZE)
    else:
        _core.fill(buffer.ptr, _NEW, _SIZE, writer, 0)
        _core.Event(writer, 0).synchronize()
    return reader.saw_the_old_bytes()


def _free_during_a_capture(guarded: bool) -> bool:
    """The free must wait for the reader, and leave alone a capture such as InferenceOp's."""
    pool, reader = Allocator(UNBOUNDED, "race", {}), _SlowReader()
    capturing, address = ctypes.c_void_p(_new_stream()), pool.allocate(_SIZE)
    reader.start(address)
    if guarded:
        _call("cudaStreamBeginCapture", capturing, _THREAD_LOCAL_CAPTURE)
        thread = threading.Thread(target=pool.free, args=(address,))
        thread.start()
        thread.join()
        _call("cudaStreamEndCapture", capturing, ctypes.byref(ctypes.c_void_p()))
    in_time = reader.done.finished()
    reader.done.synchronize()
    return in_time


_RACES: dict[str, Callable[[bool], bool]] = {
    "a declared reader": partial(_reuse, "device", True),
    "an undeclared reader": partial(_reuse, "device", False),
    "the CPU and pinned memory": partial(_reuse, "pinned", True),
    "a free during a capture": _free_during_a_capture,
}


def _judge(name: str, is_won: Callable[[bool], bool]) -> Check:
    title = f"race: {name}"
    # Two streams may share a hardware queue, which hides the race. Each attempt has new ones.
    if all(is_won(False) for _ in range(_ATTEMPTS)):
        fix = "Unset CUDA_LAUNCH_BLOCKING, stop other work on the GPU, and try again"
        return Check(title, "warning", "it did not happen with no guard, so proves nothing", fix)
    try:
        if all(is_won(True) for _ in range(_ATTEMPTS)):
            return Check(title, "ok", "lost with no guard, and won by the pool")
    except CudaError as error:
        return Check(title, "fault", str(error), REPORT_IT)
    return Check(title, "fault", "the pool lost it", REPORT_IT)


def _wait_by_a_free() -> Check:
    title = "a wait by cudaFree"
    if _core.free_waits_for_device(0):
        return Check(title, "ok", "it waits for the device, and so spares graph captures")
    detail = "it does not wait for the device here, so holopool calls cudaDeviceSynchronize"
    fix = "If an app captures graphs, give its UnboundedAllocators `unknown_readers: fence`"
    return Check(title, "warning", detail, fix)


def run() -> list[Check]:
    return [*(_judge(name, race) for name, race in _RACES.items()), _wait_by_a_free()]
