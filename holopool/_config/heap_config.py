"""What the engine is told to build. `read_config`, in native/python/heap.cpp, reads it."""

from dataclasses import dataclass, replace

from holopool import _core
from holopool._core import Kind, MemorySource, UnknownReaders


@dataclass(frozen=True)
class SubheapConfig:
    """One kind of an allocator's memory."""

    kind: Kind
    source: MemorySource
    keys: str | None = None  # the start of the keys that size it, such as "device_memory"
    initial: int = 0
    limit: int | None = None
    release_threshold: int = 0
    release_delay: float = 10.0
    block_size: int = 0
    fixed: bool = False
    direct: bool = False
    wants_texture_alignment: bool = False  # see `alignment`
    has_the_budget: bool = False  # whether `limit` is the budget's, and not the app's own
    portable: bool = True
    write_combined: bool = False
    read_mostly: bool = False
    preferred_location: int | None = None

    @property
    def alignment(self) -> int:
        """Textures need 512 bytes. A pool whose cap the gaps would eat into uses the usual 256.

        With `wants_texture_alignment`, that is only a pool whose initial slab is all of its cap.
        """
        is_roomy = self.has_the_budget or (
            self.wants_texture_alignment and self.initial != self.limit
        )
        is_tight = self.source == MemorySource.device_malloc and self.limit and not is_roomy
        packed = self.fixed or is_tight
        return _core.ALIGNMENT if packed or self.kind != Kind.device else _core.TEXTURE_ALIGNMENT


@dataclass(frozen=True)
class HeapConfig:
    subheaps: tuple[SubheapConfig, ...]  # the first serves requests that name no kind
    cuda: bool
    device: int | None = 0  # None: the current device of the thread that asks
    limit: int | None = None
    pinned_serves_system: bool = False
    unknown_readers: UnknownReaders = UnknownReaders.fence
    wait_timeout: float = 1.0
    wait_when_exhausted: bool = False
    addresses_only: bool = False
    raise_cap_on_failure: bool = False  # set by `tune`: a cap grows where a request would fail
    sanitize: bool = False
    shared: _core.SharedCap | None = None

    def growing_from_nothing(self) -> "HeapConfig":
        """With the same caps, and no memory taken before it is asked for."""
        subheaps = tuple(replace(each, initial=0, fixed=False) for each in self.subheaps)
        return replace(self, subheaps=subheaps)

    @property
    def backend(self) -> str:
        return "cuda" if self.cuda else "host"

    @property
    def cap(self) -> int | None:
        """The most that all its subheaps can reserve together."""
        limits = [each.limit for each in self.subheaps if each.limit is not None]
        return min(sum(limits), self.limit or sum(limits)) if limits else None

    def subheap(self, kind: int) -> SubheapConfig | None:
        if kind == Kind.system and self.pinned_serves_system:
            kind = Kind.pinned
        return next((each for each in self.subheaps if each.kind == kind), None)
