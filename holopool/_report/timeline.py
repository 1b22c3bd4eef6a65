"""Reduces a trace of any length to a fixed amount of data for each pool."""

from collections import Counter
from typing import Any, TypeAlias

import numpy as np

from holopool._config.schemas import aligned
from holopool._core import Kind
from holopool._core import TraceEvent as Event
from holopool._trace.reader import Records, Trace, TracedHeap, distinct, pool_numbers, selected

Array: TypeAlias = np.ndarray[Any, Any]

STEPS = 400
MOST_HOLDERS = 8  # the rest are stacked as one
_SIGNS = np.zeros(len(Event) + 1, np.int64)
_SIGNS[[Event.allocate, Event.take]], _SIGNS[[Event.free, Event.give]] = 1, -1


class Timeline:
    """Each step of time shows its fullest moment, so that no peak is averaged away."""

    def __init__(self, trace: Trace, heap: TracedHeap, kind: Kind, holders: list[int]) -> None:
        self.heap, self.kind, self.holders = heap, kind, holders
        self._start, self._step_length = trace.start, (trace.duration - trace.start) // STEPS + 1
        self.seconds = (self._start + np.arange(STEPS + 1) * self._step_length) / 1e9
        is_budgeted = trace.budget and not heap.condition_sizes
        self._block_size = 0 if is_budgeted else heap.given.get("block_size", 0)
        self._layers = len(holders) + 1
        self._layer_of = np.full(len(trace.holders), len(holders))
        self._layer_of[holders] = range(len(holders))
        # The last row is the reserved bytes. `_after` is the level at the end of a step.
        self._fullest = np.full((self._layers + 1, STEPS), -1, np.int64)
        self._after = np.zeros((self._layers + 1, STEPS), np.int64)
        self._level = np.zeros(self._layers + 1, np.int64)
        self._seen = np.zeros(STEPS, bool)
        self._last_step = 0
        self.sizes, self.lifetimes = np.zeros(64, np.int64), np.zeros(64, np.int64)  # by log2
        self.waits, self.failures = np.zeros(STEPS, np.int64), np.zeros(STEPS, np.int64)
        self.waited_micros = self.longest_wait_micros = 0

    def add(self, records: Records) -> None:
        event, size = records["event"].copy(), records["size"].astype(np.int64)
        steps = (records["time"].astype(np.int64) - self._start) // self._step_length
        steps = np.maximum(steps, self._last_step)
        steps = np.maximum.accumulate(steps)  # threads read the clock a little out of order
        self._last_step = int(steps[-1])
        self._add_levels(records, size, steps)

        self.sizes += _by_power_of_two(size[event == Event.allocate])
        self.lifetimes += _by_power_of_two(records["detail"][event == Event.free])
        self.waits += np.bincount(steps[event == Event.wait], minlength=STEPS)
        self.failures += np.bincount(steps[event == Event.failure], minlength=STEPS)
        waits = records["detail"][event == Event.wait]
        self.waited_micros += int(waits.sum(dtype=np.int64))
        self.longest_wait_micros = max(self.longest_wait_micros, int(waits.max(initial=0)))

    def _add_levels(self, records: Records, size: Array, steps: Array) -> None:
        layer, event = self._layer_of.take(records["holder"]), records["event"].copy()
        change = _SIGNS.take(event) * aligned(np.maximum(size, self._block_size))
        total, is_reserved = np.cumsum(change), event == Event.reserved

        def advance(start: int, stop: int) -> None:
            """Moves `_level` over those records."""
            moved = np.bincount(layer[start:stop], change[start:stop], self._layers)
            self._level[:-1] += moved.astype(np.int64)

        starts = [0, *(np.flatnonzero(np.diff(steps)) + 1).tolist()]
        for start, stop in zip(starts, [*starts[1:], len(steps)], strict=True):
            step, after_the_peak = steps[start], start + int(total[start:stop].argmax()) + 1
            advance(start, after_the_peak)
            if self._level[:-1].sum() > self._fullest[:-1, step].sum():
                self._fullest[:-1, step] = self._level[:-1]
            advance(after_the_peak, stop)
            earlier = [] if is_reserved[start] else [self._level[-1]]
            reserved = [*earlier, *size[start:stop][is_reserved[start:stop]].tolist()]
            self._fullest[-1, step] = max(self._fullest[-1, step], *reserved)
            self._level[-1] = reserved[-1]
            self._after[:, step], self._seen[step] = self._level, True

    def levels(self) -> tuple[Array, Array]:
        """Bytes in use for each holder and then the rest, and bytes reserved, at each step."""
        latest = np.maximum.accumulate(np.where(self._seen, np.arange(STEPS), 0))
        levels = np.maximum(0, np.where(self._seen, self._fullest, self._after[:, latest]))
        return levels[:-1], levels[-1]


def timelines(trace: Trace, most_pools: int) -> tuple[list[Timeline], int]:
    """The timelines of the busiest pools, and how many pools are left out."""
    traffic: dict[int, Counter[int]] = {}
    for records in trace.chunks():
        records = selected(records, _SIGNS.take(records["event"]) > 0)
        keys = pool_numbers(records) * len(trace.holders) + records["holder"]
        found = distinct(keys)
        sizes = np.bincount(np.searchsorted(found, keys), records["size"])
        for key, size in zip(found, sizes.tolist(), strict=True):
            pool, holder = divmod(key, len(trace.holders))
            traffic.setdefault(pool, Counter())[holder] += int(size)
    for number, kinds in trace.kinds_used.items():
        for kind in kinds:
            traffic.setdefault(number * len(Kind) + kind, Counter())

    pools = {}
    for pool in sorted(sorted(traffic, key=lambda pool: -traffic[pool].total())[:most_pools]):
        number, kind_number = divmod(pool, len(Kind))
        holders = sorted(holder for holder, _ in traffic[pool].most_common(MOST_HOLDERS))
        pools[pool] = Timeline(trace, trace.heaps[number], Kind(kind_number), holders)
    for records in trace.chunks():
        numbers = pool_numbers(records)
        for pool, timeline in pools.items():
            if len(mine := selected(records, numbers == pool)):
                timeline.add(mine)
    return list(pools.values()), len(traffic) - len(pools)


def _by_power_of_two(values: Array) -> Array:
    return np.bincount(np.log2(np.maximum(values, 1)).astype(np.int64), minlength=64)
