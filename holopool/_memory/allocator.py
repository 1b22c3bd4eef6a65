"""What every allocator can do. It needs no Holoscan; `holopool.resources` adds that."""

import ctypes
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, SupportsIndex, TypeVar

import yaml

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.heap_config import HeapConfig, SubheapConfig
from holopool._config.identity import Identity
from holopool._config.kinds import to_kind
from holopool._config.schemas import AllocatorSchema, Settings, spelled
from holopool._config.sections import Section
from holopool._config.sizes import parse_size, shown, whole_number
from holopool._core import Kind, MemorySource
from holopool._errors import ClosedError, ConfigError, bad_parameter
from holopool._holders import holder_number
from holopool._libraries import numpy, streams, threads
from holopool._libraries.cupy.routes import CupyRoute
from holopool._libraries.torch.memory import TorchRoute
from holopool._memory import ends, transfers
from holopool._memory.arguments import MemoryLike, Shape, Size, StreamLike, to_count
from holopool._memory.backend import config_for_this_machine
from holopool._memory.buffer import Buffer
from holopool._memory.failures import FailureExplainer
from holopool._memory.identify import identify
from holopool._memory.spans import Span, span_of
from holopool._stats import Compaction, MemoryInfo, Stats, stats_of
from holopool._supervisor.supervisor import supervisor

_Self = TypeVar("_Self", bound="Allocator")
_HOT_METHODS = ("empty", "allocate", "free", "allocate_async", "free_async")
# The config of a pool that cannot work on this machine. Every request fails, with the reason.
_NO_MEMORY = HeapConfig((SubheapConfig(Kind.system, MemorySource.system, limit=0),), cuda=False)


class _ResolvedSettings(NamedTuple):
    given: Settings
    settings: Settings
    config: HeapConfig
    unusable: ConfigError | None = None


class Allocator:
    _share_name: str | None = None
    _replaces_a_stock_class: ClassVar[bool] = False

    def __init__(
        self,
        schema: AllocatorSchema,
        name: str,
        parameters: Mapping[str, object],
        logger: logging.Logger | None = None,
    ) -> None:
        logger = logger or logging.getLogger("holopool")
        given, settings, config, unusable = self._resolve_settings(schema, name, parameters, logger)
        info = AllocatorInfo(self._identify(schema, name), given, settings, config, logger)
        info.unusable = unusable
        self._use(info, _core.Heap(info.heap_config, FailureExplainer(info)))
        self._register()
        if config.cuda:
            streams.watch_what_is_loaded()
            threads.wrap_functions()

    def _identify(self, schema: AllocatorSchema, name: str) -> Identity:
        return identify(self, schema, name)

    def _resolve_settings(
        self,
        schema: AllocatorSchema,
        name: str,
        parameters: Mapping[str, object],
        logger: logging.Logger,
        so_far: AllocatorInfo | None = None,
    ) -> _ResolvedSettings:
        """Combine the app's parameters with the supervisor's, and lay them out for this machine."""
        earlier, imposed = (so_far.given, so_far.config_overrides) if so_far else ({}, {})
        settings = None
        try:
            given = earlier | schema.read(parameters)
            overrides = supervisor.options.overrides
            settings = schema.complete(schema.overlay(given, imposed) | overrides)
            config = config_for_this_machine(schema, settings, logger)
        except ConfigError as cause:
            error = bad_parameter(cause._key, f"{schema.name} {name!r}: {cause}")
            # A stock pool looks at the machine only when a run needs it, so an unedited app may
            # well make one that it never uses here, as its unit tests do.
            if settings and self._replaces_a_stock_class and supervisor.options.is_whole_app:
                return _ResolvedSettings(given, settings, _NO_MEMORY, error)
            raise error from None
        return _ResolvedSettings(
            given, settings, supervisor.adjust(config, bool(so_far and so_far.condition_sizes))
        )

    def _use(self, info: AllocatorInfo, heap: _core.Heap) -> None:
        self._info, self._heap = info, heap
        self._torch_route: TorchRoute | None = None
        # A Python frame would cost more than the allocation does.
        for name in _HOT_METHODS:
            if getattr(type(self), name) is getattr(Allocator, name):
                setattr(self, name, getattr(heap, name))

    def _reconfigure(self, parameters: Mapping[str, object], even_in_use: bool = False) -> None:
        info = self._info
        settled = self._resolve_settings(info.schema, info.name, parameters, info.logger, info)
        try:
            self._heap.configure(settled.config)
        except ConfigError as error:
            if not even_in_use:
                raise ConfigError(f"{info.title}: {error}") from None
            self._heap.limit_as(settled.config)
        info.given, info.settings, info.heap_config, info.unusable = settled
        self._register()

    def _apply_settings(self) -> None:
        self._reconfigure({}, even_in_use=True)

    def _register(self) -> None:
        if not self._info.unusable:
            supervisor.register(self._info, self._heap.observer(), owner=self)

    @staticmethod
    def _from_section(
        make: Callable[..., _Self], section: Section, overrides: Mapping[str, Any]
    ) -> _Self:
        try:
            allocator = make(**{"name": section.name, **section.values(), **overrides})
        except ConfigError as error:
            if not error._key:
                raise
            raise section.file.fault(section.line_of(error._key), str(error)) from None
        allocator._info.known_section = section
        allocator._refresh_registration()
        return allocator

    def share(self: _Self, name: str) -> _Self:
        """Another allocator that draws on the same memory, and is counted under `name`."""
        if not isinstance(name, str):
            raise ConfigError(f"{self._info.schema.name}: name is {shown(name)}; give a string")
        other = type(self).__new__(type(self))
        vars(other).update(vars(self), _share_name=name)
        other._use(self._info, self._heap.share(holder_number(name)))
        return other

    def _refresh_registration(self) -> None:
        """Call it when more has become known of the pool: its section, fragment or conditions."""
        supervisor.guess_tuned_sizes(self)
        self._register()

    def _note_awaited(self, sizes: Iterable[int | None]) -> None:
        """A condition paces its operator by the pool's limit, so a budget must leave that limit."""
        self._info.condition_sizes += tuple(sizes)
        if supervisor.budget:
            self._apply_settings()
        self._refresh_registration()

    def empty(
        self,
        shape: Shape,
        dtype: Any = "uint8",
        *,
        stream: StreamLike = None,
        memory: MemoryLike = None,
        alignment: int | None = None,
        label: str | None = None,
    ) -> Buffer:
        """An uninitialised buffer, for use on `stream`. The shape may be a count or a size."""
        return self._heap.empty(
            shape, dtype, stream=stream, memory=memory, alignment=alignment, label=label
        )

    def zeros(
        self, shape: Shape, dtype: Any = "uint8", *, stream: StreamLike = None, **options: Any
    ) -> Buffer:
        """As `empty`, filled with zeros. For device memory the fill is queued on `stream`."""
        buffer = self.empty(shape, dtype, stream=stream, **options)
        if buffer.memory in ("device", "managed"):
            self.fill(buffer, 0, stream=stream)
        else:
            # A new host buffer has no work queued on it, so there is no stream to wait for.
            span = self._span(buffer, writing=True)
            ctypes.memset(span.address, 0, span.nbytes)
        return buffer

    def from_array(self, array: Any, *, stream: StreamLike = None, **options: Any) -> Buffer:
        """A new buffer with a copy of any array or buffer. It takes the options of `empty`."""
        source = self._span(array, writing=False)
        buffer = self.empty(source.shape, source.dtype or "uint8", stream=stream, **options)
        transfers.copy(self._span(buffer, writing=True), source, stream)
        return buffer

    def allocate(self, size: Size, type: MemoryLike = None) -> int:
        """The address of `size` bytes that no stream has work on. Give it back with `free`."""
        return self._heap.allocate(size, type)

    def free(self, pointer: int) -> None:
        self._heap.free(pointer)

    def allocate_async(self, size: Size, stream: StreamLike) -> int:
        """The address of `size` bytes for work queued on `stream` from now on."""
        return self._heap.allocate_async(size, stream)

    def free_async(self, pointer: int, stream: StreamLike) -> None:
        """Give the memory back once the work now queued on `stream` has finished."""
        self._heap.free_async(pointer, stream)

    def copy(
        self,
        destination: Any,
        source: Any,
        *,
        count: SupportsIndex | None = None,
        destination_offset: SupportsIndex = 0,
        source_offset: SupportsIndex = 0,
        destination_region: Any = None,
        source_region: Any = None,
        destination_pitch: SupportsIndex | None = None,
        source_pitch: SupportsIndex | None = None,
        stream: StreamLike = None,
    ) -> None:
        """Copy between buffers, arrays and addresses. It blocks unless it is given a stream.

        The count and the offsets are in elements, or in bytes if both ends are addresses. A
        region is NumPy's slices. An end with a pitch is a frame of the other end's shape, whose
        rows begin that many bytes apart.
        """
        spans = self._span(destination, writing=True), self._span(source, writing=False)
        regions, pitches = (destination_region, source_region), (destination_pitch, source_pitch)
        if any(each is not None for each in regions + pitches):
            if count is not None or destination_offset or source_offset:
                raise ConfigError("give a count and offsets, or regions and a pitch, but not both")
            spans = ends.frames(*spans, regions, pitches)
        transfers.copy(
            *ends.select(*spans, destination_offset, source_offset, count, stream), stream
        )

    def fill(
        self,
        destination: Any,
        value: int = 0,
        *,
        count: SupportsIndex | None = None,
        offset: SupportsIndex = 0,
        stream: StreamLike = None,
    ) -> None:
        """Set every byte to `value`, as memset does. It blocks unless it is given a stream."""
        byte = whole_number(value)
        if byte is None or not 0 <= byte <= 255:
            raise ConfigError(f"value is {shown(value)}; give a byte, from 0 to 255")
        whole = self._span(destination, writing=True)
        item_size = whole.item_size
        start = to_count(offset, "offset") * item_size
        rest = max(0, whole.nbytes - start)
        nbytes = rest if count is None else to_count(count, "count") * item_size
        transfers.fill(whole.part(start, nbytes, "destination"), byte, stream)

    def _span(self, target: Any, *, writing: bool) -> Span:
        if self._heap.closed:
            raise ClosedError(f"{self._info.title} is closed; make a new one")
        return span_of(target, writing=writing, default_device=self._heap.device)

    def use_for_cupy(self) -> AbstractContextManager[None]:
        """Inside `with`, this thread's CuPy arrays come from here, on CuPy's current stream."""
        self._kind("device")
        return CupyRoute(self._heap, self._smallest_for_a_library())

    def use_for_numpy(self) -> AbstractContextManager[None]:
        """Inside `with`, this thread's NumPy arrays come from here."""
        self._kind("system")
        return numpy.route_to(self._heap, self._smallest_for_a_library())

    def use_for_torch(self) -> AbstractContextManager[None]:
        """Inside `with`, this thread's PyTorch CUDA tensors come from here."""
        self._kind("device")
        self._torch_route = self._torch_route or TorchRoute(self._heap)
        return self._torch_route.use()

    def _smallest_for_a_library(self) -> int:
        """A small temporary must not take a block that is meant for a frame."""
        return self._info.heap_config.subheaps[0].block_size // 16

    def is_available(self, size: Size, memory: MemoryLike = None) -> bool:
        """Whether one request of this size would succeed. Pending memory counts as available."""
        return self._heap.is_available(self._kind(memory), parse_size(size), False)

    def largest_allocation(self, memory: MemoryLike = None) -> int:
        """The largest request that would succeed."""
        return 0 if self._heap.closed else self._heap.largest_possible(self._kind(memory))

    def stats(self, memory: MemoryLike = None) -> Stats:
        """The figures for one kind of memory, or by default for all."""
        return stats_of(self._heap.snapshot(), None if memory is None else self._kind(memory))

    def reset_peaks(self) -> None:
        self._heap.reset_peaks()

    def trim(self) -> int:
        """Give back idle memory above the release threshold. Returns the bytes released."""
        transfers.release_finished()
        return self._heap.trim(False)

    def clear_cache(self) -> int:
        """As `trim`, whatever the release threshold. The initial size stays."""
        transfers.release_finished()
        return self._heap.trim(True)

    def compact(self) -> Compaction:
        """Merge free space, and trim. Live memory never moves."""
        before = self.stats().largest_free
        released = self.trim()
        return Compaction(before, self.stats().largest_free, released)

    @property
    def backend(self) -> str:
        """ "cuda" or "host"."""
        return self._info.heap_config.backend

    @property
    def dev_id(self) -> int:
        """Its device. For an UnboundedAllocator that was given none, this thread's current one."""
        return self._heap.device or self._info.heap_config.device or 0

    @property
    def device_name(self) -> str:
        return _core.device_name(self.dev_id) if self._info.heap_config.cuda else "host"

    @property
    def memory_kinds(self) -> tuple[str, ...]:
        """The kinds that it serves. A request that names none gets the first."""
        config = self._info.heap_config
        kinds = [pool.kind.name for pool in config.subheaps]
        return (*kinds, "system") if config.pinned_serves_system else tuple(kinds)

    def memory_info(self, dev_id: int | None = None) -> MemoryInfo:
        """Available and total memory of a device, or of the system on the host back end."""
        device = self.dev_id if dev_id is None else to_count(dev_id, "dev_id")
        cuda = self._info.heap_config.cuda
        if device >= (_core.device_count() if cuda else 1):
            raise ConfigError(f"there is no device {device} on the {self.backend} back end")
        return MemoryInfo(*(_core.device_memory(device) if cuda else _core.system_memory()))

    @property
    def block_size(self) -> int:
        """The size of every block, or 1 where blocks have the size that is asked for."""
        return int(self._info.settings.get("block_size", 1))

    @property
    def pool_size(self) -> int:
        """Bytes in use of the default kind of memory, as the stock property gives."""
        return self._heap.in_use(self._info.heap_config.subheaps[0].kind)

    @property
    def description(self) -> str:
        fields = {
            "name": getattr(self, "name", self._info.name),
            "type": f"holopool.{self._info.schema.name}",
        }
        return yaml.safe_dump(fields | self._effective_parameters(), sort_keys=False)

    def _kind(self, memory: MemoryLike) -> Kind:
        kind = self._info.heap_config.subheaps[0].kind if memory is None else to_kind(memory)
        pool = self._info.heap_config.subheap(kind)
        if pool is None:
            raise FailureExplainer(self._info).not_served(kind)
        return pool.kind

    def _effective_parameters(self) -> Settings:
        return spelled(self._info.settings) | {"backend": self.backend}

    def __repr__(self) -> str:
        fields = {"name": self._info.name} | self._effective_parameters()
        return f"{self._info.schema.name}({', '.join(f'{k}={v!r}' for k, v in fields.items())})"
