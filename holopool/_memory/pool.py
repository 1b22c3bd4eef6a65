"""Pool, and so MemoryManager: every allocator's methods, and pressure, asyncio, reset and close."""

import asyncio
import logging
import math
import os
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from holopool import _core
from holopool._config import parameters
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.file import ConfigFile
from holopool._config.schemas import POOL, AllocatorSchema
from holopool._config.sections import Section
from holopool._config.sizes import shown
from holopool._core import Kind
from holopool._cudart import PER_THREAD_STREAM
from holopool._errors import ConfigError, CudaError, OutOfMemoryError
from holopool._memory.allocator import Allocator
from holopool._memory.arguments import (
    MemoryLike,
    Shape,
    Size,
    StreamLike,
    to_stream,
)
from holopool._memory.buffer import Buffer
from holopool._memory.identify import pools_with_no_app
from holopool._memory.spans import Span
from holopool._stats import Compaction

_Self = TypeVar("_Self", bound="Pool")
_Callback = TypeVar("_Callback", bound=Callable[[float], object])
_THRESHOLD = "memory_pressure_threshold"


def _is_per_thread(stream: StreamLike) -> bool:
    return stream is not None and to_stream(stream) == PER_THREAD_STREAM


class _Pressure:
    """One per heap, whatever the number of shares. The heap refers to it only weakly."""

    def __init__(self, info: AllocatorInfo, heap: _core.Heap) -> None:
        self.callbacks: list[Callable[[float], object]] = []
        self._info, self._heap = info, heap
        self.watch()

    def watch(self) -> None:
        config, threshold = self._info.heap_config, self._info.settings[_THRESHOLD]
        limits = [pool.limit if (pool := config.subheap(kind)) else None for kind in Kind]
        alarms = [
            max(1, math.ceil(limit * threshold)) if limit else _core.UNLIMITED
            for limit in [*limits, config.limit]
        ]
        crossed = weakref.WeakMethod(self._crossed)
        self._heap.watch_pressure(alarms, lambda: (call := crossed()) and call())

    def add(self, callback: Callable[[float], object]) -> None:
        self.callbacks.append(callback)
        call_back = weakref.WeakMethod(self._call_back)
        self._heap.call_before_failing(lambda: (call := call_back()) and call(1.0))

    def _call_back(self, level: float) -> None:
        for callback in self.callbacks.copy():
            try:
                callback(level)
            except Exception:
                self._info.logger.exception(
                    "a memory pressure callback of %s failed", self._info.title
                )

    def level(self) -> float:
        config = self._info.heap_config
        used = [(self._heap.in_use(pool.kind), pool.limit) for pool in config.subheaps]
        used.append((sum(size for size, _ in used), config.limit))
        return max((size / limit for size, limit in used if limit), default=0.0)

    def _crossed(self) -> None:
        level, logger, title = self.level(), self._info.logger, self._info.title
        logger.info("%s is under memory pressure: %.0f%% of a cap is in use", title, 100 * level)
        self._call_back(level)
        try:
            self._heap.trim_without_waiting()
        except CudaError as error:  # the request that crossed the threshold has succeeded
            logger.error("%s could not drop its idle memory: %s", title, str(error))


class Pool(Allocator):
    """Every kind of memory in one allocator, with no framework.

    docs/configuration.md lists its parameters, which are MemoryManager's.
    """

    _schema: ClassVar[AllocatorSchema] = POOL

    def __init__(
        self, *, name: str = "pool", logger: logging.Logger | None = None, **parameters: Any
    ) -> None:
        self._open(name, parameters, logger)
        self._info.identity = pools_with_no_app.numbered(self._info.identity)
        self._refresh_registration()

    def _open(
        self, name: str, parameters: Mapping[str, object], logger: logging.Logger | None
    ) -> None:
        if not isinstance(name, str):
            raise ConfigError(f"{self._schema.name}: name is {shown(name)}; give a string")
        if logger is not None and not isinstance(logger, logging.Logger | logging.LoggerAdapter):
            raise ConfigError(f"{self._schema.name} {name!r}: logger must be a logging.Logger")
        Allocator.__init__(self, self._schema, name, parameters, logger)
        self._pressure = _Pressure(self._info, self._heap)

    @classmethod
    def from_yaml(
        cls: type[_Self], path: str | os.PathLike[str], section: str, **overrides: Any
    ) -> _Self:
        """Make one from a section of a YAML file, which is read strictly."""
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"Pool.from_yaml: {shown(path)} is not the path of a YAML file")
        return cls._from_section(cls, Section.named(ConfigFile(path), section), overrides)

    @property
    def name(self) -> str:
        return self._share_name or self._info.name

    def _reconfigure(self, parameters: Mapping[str, object], even_in_use: bool = False) -> None:
        super()._reconfigure(parameters, even_in_use)
        self._pressure.watch()

    @property
    def memory_pressure(self) -> float:
        """Memory in use as a share of its cap, for the kind that is fullest: from 0 to 1."""
        return self._pressure.level()

    @property
    def memory_pressure_threshold(self) -> float:
        return float(self._info.settings[_THRESHOLD])

    @memory_pressure_threshold.setter
    def memory_pressure_threshold(self, value: float) -> None:
        change = POOL.read({_THRESHOLD: value})
        self._info.given |= change
        self._info.settings |= change
        self._pressure.watch()

    def add_pressure_callback(self, callback: _Callback) -> _Callback:
        """Have `callback(pressure)` called, on the allocating thread, at each upward crossing.

        It is also called with 1.0 before a request fails, which is then tried again.
        For a request from NumPy or PyTorch it is called afterwards, on any thread that uses a pool.
        """
        if not callable(callback):
            raise TypeError("the callback must be callable, with the pressure as its argument")
        self._pressure.add(callback)
        return callback

    def remove_pressure_callback(self, callback: Callable[[float], object]) -> None:
        self._pressure.callbacks.remove(callback)

    def native_alloc(self, size: Size, memory: MemoryLike = None) -> int:
        """An address straight from CUDA or the OS. It is counted, and is never cached."""
        return self._heap.allocate_direct(size, memory)

    def native_free(self, pointer: int) -> None:
        self._heap.free(pointer)

    def reset(self) -> None:
        """Free every buffer and address. What is exported stays valid until it is released."""
        self._heap.reset()
        self.clear_cache()
        self._info.logger.debug("%s was reset", self._info.title)

    def close(self) -> None:
        """Reset, give all memory back, and refuse new requests. Closing twice does nothing."""
        self._heap.close()
        self._info.logger.debug("%s is closed", self._info.title)

    @property
    def closed(self) -> bool:
        return self._heap.closed

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)

    async def aempty(
        self, shape: Shape, dtype: Any = "uint8", *, timeout: float | None = None, **options: Any
    ) -> Buffer:
        """As `empty`, waiting for memory. After `timeout` seconds it raises OutOfMemoryError."""
        readers = {"timeout": parameters.seconds}
        limit = (
            math.inf if timeout is None else parameters.read_parameter("timeout", timeout, readers)
        )
        started = time.monotonic()
        if _is_per_thread(options.get("stream")):  # on the worker, that handle is another stream
            buffer = await self.aempty(shape, dtype, timeout=timeout, **options | {"stream": None})
            buffer.record_stream(PER_THREAD_STREAM)
            return buffer
        are_callbacks_spent = False
        while True:
            try:
                # If this is cancelled, the buffer goes with the thread's result.
                return await asyncio.to_thread(self._heap.empty_at_once, shape, dtype, **options)
            except OutOfMemoryError as error:
                waited = time.monotonic() - started
                if not (are_callbacks_spent or error._can_never_fit or error.cause == "pending"):
                    if self._heap.give_last_chance(Kind[error.memory]):
                        continue
                    are_callbacks_spent = True
                if waited >= limit or error._can_never_fit:
                    if self._heap.raise_cap(Kind[error.memory], error.requested):
                        continue
                    self._heap.count_failure(Kind[error.memory], error.requested)
                    raise
            await asyncio.sleep(min(max(waited / 8, 0.0005), 0.01))

    async def acopy(
        self, destination: Any, source: Any, *, stream: StreamLike = None, **options: Any
    ) -> None:
        """As `copy`, and done when the data has arrived."""
        ends = self._as_seen_here(destination, True), self._as_seen_here(source, False)
        await self._finish(self.copy, *ends, stream=stream, **options)

    async def afill(
        self, destination: Any, value: int = 0, *, stream: StreamLike = None, **options: Any
    ) -> None:
        """As `fill`, and done when the data is written."""
        end = self._as_seen_here(destination, True)
        await self._finish(self.fill, end, value, stream=stream, **options)

    async def afree(self, target: Buffer | int) -> None:
        """Free a buffer or an address, which may wait for the device under some settings."""
        if isinstance(target, Buffer):
            await asyncio.to_thread(target.free)
        else:
            await asyncio.to_thread(self.free, target)

    async def acompact(self) -> Compaction:
        return await asyncio.to_thread(self.compact)

    async def areset(self) -> None:
        await asyncio.to_thread(self.reset)

    def _as_seen_here(self, end: Any, writing: bool) -> Any:
        """A CuPy array names the current stream of whichever thread asks it."""
        foreign = not isinstance(end, Buffer) and hasattr(end, "__cuda_array_interface__")
        return self._span(end, writing=writing) if foreign else end

    async def _finish(self, work: Callable[..., None], *ends: Any, **options: Any) -> None:
        stream, device = options["stream"], self._heap.device
        streams = [stream, *(end.producer for end in ends if isinstance(end, Span))]
        callers_work = None
        if device is not None and any(map(_is_per_thread, streams)):
            callers_work = _core.Event(PER_THREAD_STREAM, device)

        def start() -> _core.Event | None:
            if callers_work is not None and device is not None:
                callers_work.make_wait(PER_THREAD_STREAM, device)  # the worker's stands in for it
            work(*ends, **options)
            return (
                None if stream is None or device is None else _core.Event(to_stream(stream), device)
            )

        event = await asyncio.to_thread(start)
        while event is not None and not event.finished():
            await asyncio.sleep(0.0005)
