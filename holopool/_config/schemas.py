"""For each allocator class: its keys, their defaults, and the pools that they describe."""

import platform
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeAlias

from holopool import _core
from holopool._config import parameters as read
from holopool._config.heap_config import HeapConfig, SubheapConfig
from holopool._config.parameters import Reader
from holopool._config.sizes import LARGEST_SIZE, MB, spell_size
from holopool._core import Kind, MemorySource, UnknownReaders
from holopool._errors import bad_parameter

Settings: TypeAlias = dict[str, Any]  # sizes are in bytes, and times in seconds

_DEFAULT_INITIAL = 8 * MB if platform.machine() == "aarch64" else 16 * MB
_DEFAULT_MAX = 32 * MB
_SOURCES = {
    Kind.device: MemorySource.device_malloc,
    Kind.pinned: MemorySource.pinned,
    Kind.managed: MemorySource.managed,
    Kind.system: MemorySource.system,
}

# Says which pool an entry of a tuned file is for. It may have been pasted into the app's config.
APPLIES_TO = "applies_to"
READER_POLICIES = ("fence", "pipeline", "sync", "trust")
_read_policy = read.choice(*READER_POLICIES)

COMMON_KEYS: dict[str, tuple[Reader, Any]] = {
    "release_threshold": (read.size_with_unit, 4 * MB),
    "release_delay": (read.seconds, 10.0),
    "dev_id": (read.integer(0), 0),
    "backend": (read.choice("auto", "cuda", "host"), "auto"),
    "on_exhausted": (read.choice("raise", "wait"), "raise"),
    "wait_timeout": (read.seconds, 1.0),
    "unknown_readers": (_read_policy, "fence"),
    "sanitize": (read.flag, None),
    "sanitize_silence": (read.names, None),
}


def is_size_key(key: str) -> bool:
    return key.endswith("_size") or key in ("release_threshold", "max_memory")


def aligned(size: Any) -> Any:
    """The size of the block that serves a request, or those of an array of requests."""
    return -(-size // _core.ALIGNMENT) * _core.ALIGNMENT


def spelled(settings: Mapping[str, Any]) -> Settings:
    """Settings as they are written in YAML."""
    return {
        key: spell_size(value) if is_size_key(key) else value
        for key, value in settings.items()
        if value is not None
    }


class AllocatorSchema:
    name: ClassVar[str]
    default_name: ClassVar[str]  # of an allocator that is given none
    sized: ClassVar[tuple[str, ...]] = ()  # each has an `_initial_size` and a `_max_size` key
    keys: ClassVar[dict[str, tuple[Reader, Any]]] = {}  # the rest, with their defaults

    def readers(self) -> dict[str, Reader]:
        readers: dict[str, Reader] = {}
        for prefix in self.sized:
            readers[f"{prefix}_initial_size"] = read.size_with_unit
            readers[f"{prefix}_max_size"] = read.max_size
        return readers | {key: reader for key, (reader, _) in (COMMON_KEYS | self.keys).items()}

    def read(self, parameters: Mapping[str, object]) -> Settings:
        readers = self.readers()
        return {
            key: read.read_parameter(key, value, readers)
            for key, value in parameters.items()
            if key != APPLIES_TO
        }

    def overlay(self, given: Settings, winning: Settings) -> Settings:
        """Merge the two. Where an initial size then exceeds its max size, `given`'s gives way."""
        settings = given | winning
        for prefix in self.sized:
            initial, most = f"{prefix}_initial_size", f"{prefix}_max_size"
            if initial in given and initial not in winning and "max_memory" in winning:
                settings[initial] = 0
            if settings.get(initial, 0) > settings.get(most, LARGEST_SIZE):
                if most in winning and initial not in winning:
                    settings[initial] = settings[most]
                elif initial in winning and most not in winning:
                    settings[most] = settings[initial]
        return settings

    def complete(self, given: Settings) -> Settings:
        """Every effective setting, checked against the others."""
        defaults = {key: default for key, (_, default) in (COMMON_KEYS | self.keys).items()}
        settings = dict.fromkeys(self.readers()) | defaults | given
        self._fill_in(settings)
        return settings

    def heap_config(
        self, settings: Settings, *, cuda: bool, memory_pools: bool = True
    ) -> HeapConfig:
        device = MemorySource.device_pool if memory_pools else MemorySource.device_malloc
        pools = self._pools(settings, device) if cuda else [self._host_pool(settings)]
        releasing = {key: settings[key] for key in ("release_threshold", "release_delay")}
        return HeapConfig(
            tuple(replace(pool, **releasing) for pool in pools),
            cuda=cuda,
            device=settings["dev_id"],
            limit=settings.get("max_memory"),
            pinned_serves_system=cuda and "host_memory" in self.sized,
            unknown_readers=self._policy(settings),
            wait_timeout=settings["wait_timeout"],
            # Slower ticks must not make a pool run dry that would have kept up.
            wait_when_exhausted=settings["on_exhausted"] == "wait" or bool(settings["sanitize"]),
            sanitize=bool(settings["sanitize"]),
        )

    def _policy(self, settings: Settings) -> UnknownReaders:
        return UnknownReaders[settings["unknown_readers"]]

    def _fill_in(self, settings: Settings) -> None:
        for prefix in self.sized:
            _fill_in_sizes(settings, prefix, _DEFAULT_INITIAL)

    def _pools(self, settings: Settings, device: MemorySource) -> list[SubheapConfig]:
        raise NotImplementedError

    def _host_pool(self, settings: Settings) -> SubheapConfig:
        return SubheapConfig(
            Kind.system,
            MemorySource.system,
            self.sized[0],
            initial=min(LARGEST_SIZE, sum(settings[f"{key}_initial_size"] for key in self.sized)),
            limit=min(LARGEST_SIZE, sum(settings[f"{key}_max_size"] for key in self.sized)),
        )


def _fill_in_sizes(
    settings: Settings, prefix: str, default_initial: int, default_max: int | None = None
) -> None:
    initial_key, max_key = f"{prefix}_initial_size", f"{prefix}_max_size"
    initial, most = settings[initial_key], settings[max_key]
    if initial is None:
        initial = min(default_initial, most or default_max or default_initial)
    if most is None:
        most = max(initial, default_max or min(2 * initial, LARGEST_SIZE) or _DEFAULT_MAX)
    if initial > most:
        raise bad_parameter(
            initial_key,
            f'{initial_key} is "{spell_size(initial)}", above {max_key} "{spell_size(most)}": '
            f'lower it, or write {max_key}: "{spell_size(initial)}"',
        )
    settings[initial_key], settings[max_key] = initial, most


def _sized_pool(settings: Settings, prefix: str, kind: Kind, source: MemorySource) -> SubheapConfig:
    initial, most = settings[f"{prefix}_initial_size"], settings[f"{prefix}_max_size"]
    return SubheapConfig(kind, source, prefix, initial, most)


class StreamOrderedSchema(AllocatorSchema):
    name, default_name = "StreamOrderedAllocator", "stream_ordered_allocator"
    sized = ("device_memory",)

    def _pools(self, settings: Settings, device: MemorySource) -> list[SubheapConfig]:
        return [_sized_pool(settings, "device_memory", Kind.device, device)]


class RmmSchema(AllocatorSchema):
    name, default_name = "RMMAllocator", "rmm_pool"
    sized = ("device_memory", "host_memory")

    def _pools(self, settings: Settings, device: MemorySource) -> list[SubheapConfig]:
        # As with the stock class, since IPC and RDMA do not work on a CUDA pool's memory.
        plain = _sized_pool(settings, "device_memory", Kind.device, MemorySource.device_malloc)
        return [
            replace(plain, wants_texture_alignment=True),
            _sized_pool(settings, "host_memory", Kind.pinned, MemorySource.pinned),
        ]


class BlockSchema(AllocatorSchema):
    name, default_name = "BlockMemoryPool", "block_memory_pool"
    keys: ClassVar = {
        "storage_type": (read.storage_type, None),
        "block_size": (read.block_size, None),
        "num_blocks": (read.integer(1), None),
    }

    def _fill_in(self, settings: Settings) -> None:
        for key in self.keys:
            if settings[key] is None:
                raise bad_parameter(
                    key, f"{key} is missing; give storage_type, block_size and num_blocks"
                )
        if self._total(settings) > LARGEST_SIZE:
            raise bad_parameter("num_blocks", "block_size times num_blocks is too large; lower one")

    @staticmethod
    def _total(settings: Settings) -> int:
        return int(aligned(settings["block_size"]) * settings["num_blocks"])

    def _pools(self, settings: Settings, device: MemorySource) -> list[SubheapConfig]:
        kind, total = Kind[settings["storage_type"]], self._total(settings)
        size = settings["block_size"]
        return [
            SubheapConfig(kind, _SOURCES[kind], None, total, total, block_size=size, fixed=True)
        ]

    def _host_pool(self, settings: Settings) -> SubheapConfig:
        if settings["storage_type"] != "system":
            raise bad_parameter(
                "storage_type",
                f"storage_type is {settings['storage_type']!r}, which needs a CUDA device, and the "
                "back end is host; write storage_type: system, or run with a GPU",
            )
        return self._pools(settings, MemorySource.system)[0]


class UnboundedSchema(AllocatorSchema):
    name, default_name = "UnboundedAllocator", "unbounded_allocator"
    keys: ClassVar = {
        "dev_id": (read.integer(0), None),
        "unknown_readers": (_read_policy, "sync"),
    }

    def _policy(self, settings: Settings) -> UnknownReaders:
        sync = settings["unknown_readers"] == "sync"
        return UnknownReaders.free if sync else super()._policy(settings)

    def _pools(self, settings: Settings, device: MemorySource) -> list[SubheapConfig]:
        return [SubheapConfig(kind, source) for kind, source in _SOURCES.items()]

    def _host_pool(self, settings: Settings) -> SubheapConfig:
        return SubheapConfig(Kind.system, MemorySource.system)


class ManagerSchema(AllocatorSchema):
    name, default_name = "MemoryManager", "memory_manager"
    sized = tuple(f"{kind.name}_memory" for kind in _SOURCES)
    keys: ClassVar = {
        "max_memory": (read.max_size, None),
        "strategy": (read.choice("pooled", "preallocated", "direct"), "pooled"),
        "rdma": (read.flag, False),
        "pinned_portable": (read.flag, True),
        "pinned_write_combined": (read.flag, False),
        "managed_read_mostly": (read.flag, False),
        "managed_preferred_location": (read.location, None),
        "memory_pressure_threshold": (read.fraction, 0.9),
    }

    def _fill_in(self, settings: Settings) -> None:
        overall, strategy = settings["max_memory"], settings["strategy"]
        for prefix in self.sized:
            initial_key, max_key = f"{prefix}_initial_size", f"{prefix}_max_size"
            if strategy == "direct" and settings[initial_key]:
                raise bad_parameter(
                    initial_key, f"strategy: direct reserves nothing; leave {initial_key} out"
                )
            given = settings[max_key] or settings[initial_key] or 0
            # Under an overall cap, nothing is reserved that was not asked for.
            ready = prefix == "device_memory" and strategy == "pooled" and overall is None
            _fill_in_sizes(settings, prefix, _DEFAULT_INITIAL if ready else 0, overall)
            if strategy == "preallocated":
                settings[initial_key] = settings[max_key] = given

        initial = sum(settings[f"{prefix}_initial_size"] for prefix in self.sized)
        if strategy == "preallocated" and not initial:
            raise bad_parameter(
                "strategy",
                "strategy: preallocated needs a size for each kind of memory that you use, such "
                'as device_memory_max_size: "256MB"',
            )
        if overall is not None and initial > overall:
            raise bad_parameter(
                "max_memory",
                f'max_memory is "{spell_size(overall)}", below the initial sizes together: lower '
                f'those, or write max_memory: "{spell_size(initial)}"',
            )

    def _pools(self, settings: Settings, device: MemorySource) -> list[SubheapConfig]:
        plain = settings["rdma"] or settings["strategy"] == "direct"
        sources = _SOURCES if plain else _SOURCES | {Kind.device: device}
        return [self._pool(settings, kind, source) for kind, source in sources.items()]

    def _host_pool(self, settings: Settings) -> SubheapConfig:
        return self._pool(settings, Kind.system, MemorySource.system)

    @staticmethod
    def _pool(settings: Settings, kind: Kind, source: MemorySource) -> SubheapConfig:
        place = settings["managed_preferred_location"]
        return replace(
            _sized_pool(settings, f"{kind.name}_memory", kind, source),
            fixed=settings["strategy"] == "preallocated",
            direct=settings["strategy"] == "direct",
            portable=settings["pinned_portable"],
            write_combined=settings["pinned_write_combined"],
            read_mostly=settings["managed_read_mostly"],
            preferred_location={"host": -1, "device": settings["dev_id"]}.get(place, place),
        )


class PoolSchema(ManagerSchema):
    name, default_name = "Pool", "pool"


STREAM_ORDERED: AllocatorSchema = StreamOrderedSchema()
RMM: AllocatorSchema = RmmSchema()
BLOCK: AllocatorSchema = BlockSchema()
UNBOUNDED: AllocatorSchema = UnboundedSchema()
MANAGER: AllocatorSchema = ManagerSchema()
POOL: AllocatorSchema = PoolSchema()
# Those with fewer keys come first, so that a section is taken for the simplest class that fits.
SCHEMAS: dict[str, AllocatorSchema] = {
    schema.name: schema for schema in (UNBOUNDED, STREAM_ORDERED, RMM, BLOCK, MANAGER, POOL)
}
