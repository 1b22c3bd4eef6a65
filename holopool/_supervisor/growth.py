"""Tells a holder whose memory keeps growing from one that has reached what it needs.

The engine counts a *rise* each time that a holder sets a new peak in a tick. Memory is growing if
it rose often, and was still rising near the end of the run.
"""

from collections.abc import Mapping
from typing import NamedTuple

from holopool._holders import holder_name
from holopool._snapshot import Snapshot

Ticks = Mapping[str, int]  # by operator, in its longest run

_RISES_TO_GROW, _RISES_TO_LEAK = 8, 12
# Shares of a run. A queue that fills at the start, and peaks once more near the end, is no leak.
_SIXTH_LATEST_AFTER, _LATEST_AFTER = 0.4, 0.9


class Growth(NamedTuple):
    """One holder's waits and rises. The engine's `Rises` has the last four fields."""

    waits: int
    rises: int
    in_ticks_of: int  # the label of the operator in whose ticks it rose
    sixth_latest: int  # the tick of that rise
    latest: int

    def is_growing(self, ticks: Ticks) -> bool:
        length = ticks.get(holder_name(self.in_ticks_of), 0)
        return (
            self.rises >= _RISES_TO_GROW
            and self.latest >= _LATEST_AFTER * length
            and self.sixth_latest >= _SIXTH_LATEST_AFTER * length
        )


def leaks_in(snapshot: Snapshot, ticks: Ticks) -> dict[int, Growth]:
    """By the holder's label."""
    return {
        label: growth
        for subheap in snapshot["subheaps"]
        for label, figures in subheap["waits_and_rises"].items()
        if (growth := Growth(*figures)).rises >= _RISES_TO_LEAK and growth.is_growing(ticks)
    }
