"""Runs a trace's requests through the engine, with no memory behind the addresses."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.heap_config import HeapConfig
from holopool._config.schemas import aligned
from holopool._config.sizes import LARGEST_SIZE
from holopool._memory.failures import FailureExplainer
from holopool._snapshot import Shortage, Snapshot
from holopool._supervisor.budget import within
from holopool._trace.reader import Trace

_PRECISION = 128  # a search ends within one part in so many


class Replay:
    """Replays the requests of the heaps in `pools`, each with the config that is given there."""

    def __init__(
        self, trace: Trace, pools: Mapping[int, AllocatorInfo], stops_at_failure: bool = False
    ) -> None:
        self._replay, self._heaps = _core.ReplayEngine(), {}
        for number, info in pools.items():
            for kind in trace.kinds_used.get(number, ()):
                if info.heap_config.subheap(kind) is None:
                    raise FailureExplainer(info).not_served(kind)
            config = replace(info.heap_config, cuda=False, addresses_only=True, sanitize=False)
            timeless = tuple(replace(each, release_delay=math.inf) for each in config.subheaps)
            config = replace(config, subheaps=timeless)
            self._heaps[number] = _core.Heap(config, FailureExplainer(info))
            self._replay.add(number, self._heaps[number], trace.heaps[number].is_counted)
        for records in trace.chunks():
            if not self._replay.feed(records.ctypes.data, len(records), stops_at_failure):
                break

    @property
    def fits(self) -> bool:
        return not any(self.failures(number)[0] for number in self._heaps)

    @property
    def system_calls(self) -> int:
        snapshots = map(self.snapshot, self._heaps)
        return sum(pool["system_calls"] for each in snapshots for pool in each["subheaps"])

    def failures(self, number: int) -> tuple[int, int, Shortage | None]:
        """How many, and the time and state of the first."""
        return self._replay.failures(number)

    def snapshot(self, number: int) -> Snapshot:
        return self._heaps[number].snapshot()


def under_a_budget(
    trace: Trace, pools: Mapping[int, AllocatorInfo], cap: _core.SharedCap, keeps_limits: bool
) -> dict[int, AllocatorInfo]:
    """With `keeps_limits`, a pool that a condition waits on keeps its own limit too."""

    def config_of(number: int) -> HeapConfig:
        keeps = keeps_limits and bool(trace.heaps[number].condition_sizes)
        return within(cap, pools[number].heap_config, keeps)

    return {number: replace(info, heap_config=config_of(number)) for number, info in pools.items()}


def least_that(is_enough: Callable[[int], bool], floor: int) -> int:
    """The smallest size that `is_enough` accepts. It is usually `floor`, so that comes first."""
    low = high = floor
    step = aligned(floor // _PRECISION + 1)
    while high < LARGEST_SIZE // 4 and not is_enough(high):
        low, high, step = high, high + step, 4 * step
    while high - low > aligned(high // _PRECISION + 1):
        middle = aligned((low + high) // 2)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
