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


def for_numpy() -> AllocatorInfo:
    settings = UNBOUNDED.complete({})
    config = UNBOUNDED.heap_config(settings, cuda=False)
    pools = tuple(replace(pool, splits_any_slab=True) for pool in config.pools)
    return _make("NumPy", settings, replace(config, pools=pools))


def for_cupy() -> AllocatorInfo:
    """Its streams share no memory, so it needs no ordering. Like CuPy's, it keeps it all."""
    settings = UNBOUNDED.complete({"unknown_readers": "trust"})
    config = UNBOUNDED.heap_config(settings, cuda=True)
    pools = [
        replace(pool, release_threshold=_core.UNLIMITED, splits_any_slab=True, keeps_slabs=True)
        for pool in config.pools
        if pool.kind == Kind.device
    ]
    return _make("CuPy", settings, replace(config, pools=tuple(pools)))


def _make(library: str, settings: Settings, config: HeapConfig) -> AllocatorInfo:
    return AllocatorInfo(Identity(UNBOUNDED.name, library), {}, settings, config, library=library)
