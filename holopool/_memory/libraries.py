"""The pools that serve what an app did not ask any allocator of ours for."""

from collections.abc import Mapping
from dataclasses import replace

from holopool import _core
from holopool._config.heap_config import HeapConfig
from holopool._config.identity import Identity
from holopool._config.schemas import UNBOUNDED, Settings
from holopool._core import Kind
from holopool._memory.backend import count_devices
from holopool._memory.info import AllocatorInfo


def for_cpp(overrides: Mapping[str, object]) -> AllocatorInfo:
    settings = UNBOUNDED.complete(dict(overrides))
    return _make("C++", settings, UNBOUNDED.heap_config(settings, cuda=count_devices()[0] > 0))


def for_numpy(overrides: Mapping[str, object]) -> AllocatorInfo:
    settings = UNBOUNDED.complete({**overrides, "unknown_readers": "sync"})
    return _make("NumPy", settings, UNBOUNDED.heap_config(settings, cuda=False))


def for_cupy(overrides: Mapping[str, object]) -> AllocatorInfo:
    """Its streams share no memory, so it needs no ordering."""
    settings = UNBOUNDED.complete({**overrides, "unknown_readers": "trust"})
    return _make("CuPy", settings, UNBOUNDED.heap_config(settings, cuda=True))


def as_the_library_would(library: str | None, config: HeapConfig) -> HeapConfig:
    """Both split any slab for a request, and CuPy keeps all that it has taken."""
    pools = config.subheaps
    if library == "CuPy":
        pools = tuple(
            replace(pool, release_threshold=_core.UNLIMITED, keeps_slabs=True)
            for pool in pools
            if pool.kind == Kind.device
        )
    if library in ("CuPy", "NumPy"):
        pools = tuple(replace(pool, splits_any_slab=True) for pool in pools)
    return replace(config, subheaps=pools)


def _make(library: str, settings: Settings, config: HeapConfig) -> AllocatorInfo:
    config = as_the_library_would(library, config)
    return AllocatorInfo(Identity(UNBOUNDED.name, library), {}, settings, config, library=library)
