"""Tells a holder whose memory keeps growing from one that has reached what it needs.

There are two signs, and either is enough. One is a peak that rose in many ticks, and still did near
the end of the run. But scratch buffers and frames in flight can set a peak that a slow leak never
reaches. So the other is that what an operator keeps between its ticks rose all through the run.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from holopool._holders import holder_name
from holopool._snapshot import Snapshot, SubheapSnapshot

Ticks = Mapping[str, int]  # by operator, in its longest run

_RISES_TO_DOUBT, _RISES_TO_GROW, _RISES_TO_LEAK = 4, 8, 12
# Shares of a run. A queue that fills at the start, and peaks once more near the end, is no leak.
_SIXTH_LATEST_AFTER, _LATEST_AFTER = 0.4, 0.9
# A batch that is gathered and let go again rises through at most five eighths of a run.
_PARTS, _RISING_PARTS = 8, 6
_MOST_WINDOWS = 64
_NOT_SEEN = 2**64 - 1  # the least of a window in which the operator got no memory


class Growth(NamedTuple):
    in_ticks_of: int  # the label of the operator in whose ticks it rose
    rises: int  # how many such ticks there were
    latest: int  # the number of the last
    most: int  # the bytes that it had reached
    kept_buffers: int = 0  # how many it had between its last ticks, where that is known


class PeakRises(NamedTuple):
    """One holder's waits, and the fields of the engine's `Rises`."""

    waits: int
    rises: int
    in_ticks_of: int
    sixth_latest: int  # the tick of that rise
    latest: int

    def is_growing(self, length: int) -> bool:
        is_late = self.latest >= _LATEST_AFTER * length
        return is_late and self.sixth_latest >= _SIXTH_LATEST_AFTER * length


class Kept(NamedTuple):
    """native/engine/ledger/kept.h explains the fields."""

    least: list[int]
    rises: int
    latest_tick: int
    latest_bytes: int
    latest_blocks: int

    def is_growing(self, length: int) -> bool:
        """Whether most parts of the run had a low point that it never came back to."""
        if self.latest_tick < _LATEST_AFTER * length or len(self.least) < _PARTS:
            return False
        edges = [part * len(self.least) // _PARTS for part in range(_PARTS + 1)]
        lows = [min(self.least[start:end]) for start, end in pairwise(edges)]
        is_never_revisited = [low < min(lows[part + 1 :]) for part, low in enumerate(lows[:-1])]
        return is_never_revisited[-1] and sum(is_never_revisited) + 1 >= _RISING_PARTS

    def has_only_risen(self, length: int) -> bool:
        """Whether the amount kept never fell, and still rose in the last quarter of the run."""
        lows = [*(low for low in self.least if low != _NOT_SEEN), self.latest_bytes]
        rose_late = lows[max(0, 3 * len(lows) // 4 - 1)] < lows[-1]
        is_current = self.latest_tick >= _LATEST_AFTER * length
        return (
            lows == sorted(lows) and len(set(lows)) > _RISES_TO_DOUBT and rose_late and is_current
        )


class Series:
    """As the engine's `Kept`, for amounts that Python reads from a library's statistics."""

    def __init__(self) -> None:
        self.rises = self.latest = self._count = 0
        self._least: list[int] = []  # in each window
        self._per_window = 1

    def add(self, amount: int) -> None:
        self.rises, self.latest = self.rises + (amount > self.latest), amount
        if self._count == _MOST_WINDOWS * self._per_window:
            self._least = list(map(min, self._least[::2], self._least[1::2]))
            self._per_window *= 2
        if self._count % self._per_window:
            self._least[-1] = min(self._least[-1], amount)
        else:
            self._least.append(amount)
        self._count += 1

    def is_a_leak(self) -> bool:
        kept = Kept(list(self._least), self.rises, self._count, self.latest, 0)
        return self.rises >= _RISES_TO_LEAK and kept.is_growing(self._count)


def signs_of_growth(subheap: SubheapSnapshot, label: int, ticks: Ticks) -> Iterator[Growth]:
    peaks = PeakRises(*subheap["waits_and_rises"][label])
    length = ticks.get(holder_name(peaks.in_ticks_of), 0)
    if peaks.rises >= _RISES_TO_GROW and peaks.is_growing(length):
        yield Growth(peaks.in_ticks_of, peaks.rises, peaks.latest, subheap["holders"][label][1])
    if label in subheap["kept"]:
        kept = Kept(*subheap["kept"][label])
        if kept.rises >= _RISES_TO_GROW and kept.is_growing(ticks.get(holder_name(label), 0)):
            yield Growth(label, kept.rises, kept.latest_tick, kept.latest_bytes, kept.latest_blocks)


def leaks_in(snapshot: Snapshot, ticks: Ticks) -> dict[int, list[Growth]]:
    """The signs of each leak, by the holder's label."""
    leaks: dict[int, list[Growth]] = {}
    for subheap in snapshot["subheaps"]:
        for label in subheap["waits_and_rises"]:
            for growth in signs_of_growth(subheap, label, ticks):
                if growth.rises >= _RISES_TO_LEAK:
                    leaks.setdefault(label, []).append(growth)
    return leaks


def labels_that_may_leak(snapshot: Snapshot, ticks: Ticks) -> Iterator[tuple[int, int]]:
    """Those that only ever kept more, but too seldom to call that a leak. Each with its bytes."""
    for subheap in snapshot["subheaps"]:
        for label, figures in subheap["kept"].items():
            kept, length = Kept(*figures), ticks.get(holder_name(label), 0)
            if kept.rises < _RISES_TO_LEAK and kept.has_only_risen(length):
                yield label, kept.latest_bytes
