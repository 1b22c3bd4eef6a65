"""What the engine knows of a pool at the end of a run, and a trace's events do not tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from holopool._memory.info import AllocatorInfo
from holopool._stats import Snapshot, stats_of

Ticks = Sequence[Mapping[str, int]]  # for each run, by operator

_RISES_TO_GROW, _RISES_TO_LEAK = 8, 12
# Shares of a run. A queue that fills at the start, and peaks once more near the end, is no leak.
_SINCE, _UNTIL = 0.4, 0.9


class Habit(NamedTuple):
    """Of one holder. `Rises`, in native/engine/holders.h, has the last four."""

    waits: int
    rises: int
    in_ticks_of: int
    sixth_latest: int
    latest: int

    def is_growing(self, info: AllocatorInfo, ticks: Ticks) -> bool:
        name = info.name_of(self.in_ticks_of)
        run = max((each.get(name, 0) for each in ticks), default=0)
        is_late = self.latest >= _UNTIL * run and self.sixth_latest >= _SINCE * run
        return self.rises >= _RISES_TO_GROW and is_late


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
        stats, pools = stats_of(snapshot, None, info.name_of), snapshot["pools"]
        habits = [
            (label, Habit(*habit)) for it in pools for label, habit in it["waits_and_rises"].items()
        ]
        leaks = {
            info.name_of(label)
            for label, habit in habits
            if habit.rises >= _RISES_TO_LEAK and habit.is_growing(info, ticks)
        }
        return cls(
            stats.peak_reserved,
            stats.waits,
            sum(pool["lifts"] for pool in pools),
            tuple(sorted(leaks)),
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
