"""Tells a holder whose memory keeps growing from one that has what it needs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from holopool._memory.info import AllocatorInfo
from holopool._stats import Snapshot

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


def leaks_in(info: AllocatorInfo, snapshot: Snapshot, ticks: Ticks) -> dict[int, Habit]:
    """By the holder's label."""
    return {
        label: habit
        for pool in snapshot["subheaps"]
        for label, figures in pool["waits_and_rises"].items()
        if (habit := Habit(*figures)).rises >= _RISES_TO_LEAK and habit.is_growing(info, ticks)
    }
