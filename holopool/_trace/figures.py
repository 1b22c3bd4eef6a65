"""What the engine knows of a pool at the end of a run, and a trace's events do not tell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from holopool._memory.growth import Ticks, leaks_in
from holopool._memory.info import AllocatorInfo
from holopool._stats import Snapshot, stats_of


@dataclass(frozen=True)
class Figures:
    peak_reserved: int
    waits: int
    lifts: int
    leaks: tuple[str, ...]  # the holders
    holders: dict[str, int]  # the peak of each
    kinds: dict[str, tuple[int, ...]]  # the peak in use, the most blocks and the largest request

    @classmethod
    def of(cls, info: AllocatorInfo, snapshot: Snapshot, ticks: Ticks) -> "Figures":
        stats, pools = stats_of(snapshot, None, info.name_of), snapshot["subheaps"]
        return cls(
            stats.peak_reserved,
            stats.waits,
            sum(pool["cap_raises"] for pool in pools),
            tuple(sorted(map(info.name_of, leaks_in(info, snapshot, ticks)))),
            {name: held.peak_in_use for name, held in stats.holders.items()},
            {
                it["kind"].name: (it["peak_in_use"], it["peak_blocks"], it["largest_request"])
                for it in pools
                if it["allocations"]
            },
        )

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Figures":
        counts = ("peak_reserved", "waits", "lifts")
        return cls(
            **{key: _count(data[key]) for key in counts},
            leaks=tuple(map(str, data["leaks"])),
            holders={name: _count(peak) for name, peak in data["holders"].items()},
            kinds={kind: (*map(_count, (a, b, c)),) for kind, (a, b, c) in data["kinds"].items()},
        )


def _count(value: int) -> int:
    if not 0 <= value < 2**56:
        raise ValueError(value)
    return int(value)
