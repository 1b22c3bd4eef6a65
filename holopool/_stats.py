"""Immutable figures. docs/api.md explains each field."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from holopool import _core
from holopool._holders import holder_name
from holopool._snapshot import Snapshot, SubheapSnapshot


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
    subheaps = [each for each in snapshot["subheaps"] if kind in (None, each["kind"])]
    whole = snapshot if kind is None else subheaps[0]
    in_use = sum(each["in_use"] for each in subheaps)
    pending = sum(each["pending"] for each in subheaps)
    set_aside = sum(each["set_aside"] for each in subheaps)
    reserved = sum(each["reserved"] for each in subheaps)
    allocations = sum(each["allocations"] for each in subheaps)
    idle = reserved - in_use - pending - set_aside
    limit = min(snapshot["limit"], sum(each["limit"] for each in subheaps) or _core.UNLIMITED)
    hits = sum(each["cache_hits"] for each in subheaps)
    return Stats(
        in_use=in_use,
        peak_in_use=whole["peak_in_use"],
        requested=sum(each["requested"] for each in subheaps),
        pending=pending,
        set_aside=set_aside,
        idle=idle,
        reserved=reserved,
        peak_reserved=whole["peak_reserved"],
        driver_reserved=sum(each["driver_reserved"] for each in subheaps),
        limit=None if limit >= _core.UNLIMITED else limit,
        largest_free=max((each["largest_free"] for each in subheaps), default=0),
        fragmentation=1 - sum(each["largest_idle"] for each in subheaps) / idle if idle else 0.0,
        allocations=allocations,
        frees=sum(each["frees"] for each in subheaps),
        failures=sum(each["failures"] for each in subheaps),
        waits=sum(each["waits"] for each in subheaps),
        system_calls=sum(each["system_calls"] for each in subheaps),
        cache_hit_rate=hits / allocations if allocations else 0.0,
        holders=_holders_of(subheaps, name_of),
    )


def _holders_of(subheaps: Sequence[SubheapSnapshot], name_of: Callable[[int], str]) -> _Holders:
    rows: dict[str, list[tuple[int, ...]]] = {}
    for subheap in subheaps:
        for label, row in subheap["holders"].items():
            rows.setdefault(name_of(label), []).append(row)
    holders = {name: HolderStats(*map(sum, zip(*rows[name], strict=True))) for name in rows}
    return _Holders(dict(sorted(holders.items(), key=lambda item: -item[1].in_use)))
