"""Immutable figures. docs/api.md explains each field."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from holopool import _core
from holopool._holders import holder_name

Snapshot: TypeAlias = Mapping[str, Any]  # plain data, from `describe` in native/python

_SUMMED = (
    *("in_use", "requested", "pending", "set_aside", "reserved", "driver_reserved"),
    *("allocations", "frees", "failures", "waits", "system_calls"),
)


class MemoryInfo(NamedTuple):
    available: int
    total: int


class Compaction(NamedTuple):
    largest_free_before: int
    largest_free_after: int
    released: int


@dataclass(frozen=True)
class HolderStats:
    in_use: int
    peak_in_use: int
    buffers: int
    allocations: int


@dataclass(frozen=True, eq=False)
class _Holders(Mapping[str, HolderStats]):
    """Read-only, and unlike a MappingProxyType it pickles."""

    _by_name: dict[str, HolderStats]

    def __getitem__(self, name: str) -> HolderStats:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return repr(self._by_name)


@dataclass(frozen=True)
class Stats:
    in_use: int
    peak_in_use: int
    requested: int
    pending: int
    set_aside: int
    idle: int
    reserved: int
    peak_reserved: int
    driver_reserved: int
    limit: int | None
    largest_free: int
    fragmentation: float
    allocations: int
    frees: int
    failures: int
    waits: int
    system_calls: int
    cache_hit_rate: float
    holders: Mapping[str, HolderStats]


def stats_of(
    snapshot: Snapshot, kind: int | None = None, name_of: Callable[[int], str] = holder_name
) -> Stats:
    """The figures for one kind of memory, or for all."""
    pools = [pool for pool in snapshot["subheaps"] if kind in (None, pool["kind"])]
    whole = snapshot if kind is None else pools[0]
    sums = {field: sum(pool[field] for pool in pools) for field in _SUMMED}
    idle = sums["reserved"] - sums["in_use"] - sums["pending"] - sums["set_aside"]
    limit = min(snapshot["limit"], sum(pool["limit"] for pool in pools))
    hits = sum(pool["cache_hits"] for pool in pools)
    return Stats(
        **sums,
        peak_in_use=whole["peak_in_use"],
        peak_reserved=whole["peak_reserved"],
        idle=idle,
        limit=None if limit >= _core.UNLIMITED else limit,
        largest_free=max(pool["largest_free"] for pool in pools),
        fragmentation=1 - sum(pool["largest_idle"] for pool in pools) / idle if idle else 0.0,
        cache_hit_rate=hits / sums["allocations"] if sums["allocations"] else 0.0,
        holders=_holders_of(pools, name_of),
    )


def _holders_of(pools: Sequence[Snapshot], name_of: Callable[[int], str]) -> _Holders:
    rows: dict[str, list[tuple[int, ...]]] = {}
    for pool in pools:
        for number, row in pool["holders"].items():
            rows.setdefault(name_of(number), []).append(row)
    holders = {name: HolderStats(*map(sum, zip(*rows[name], strict=True))) for name in rows}
    return _Holders(dict(sorted(holders.items(), key=lambda item: -item[1].in_use)))
