"""`--budget`: one cap over all the pools of a process, in place of their own sizes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from holopool import _core
from holopool._config import parameters
from holopool._config.heap_config import HeapConfig, SubheapConfig
from holopool._config.sizes import read_size, shown
from holopool._core import Kind, MemorySource
from holopool._cudart import count_devices
from holopool._errors import ConfigError
from holopool._supervisor.measure import plain_stats
from holopool._supervisor.pools import RegisteredPool
from holopool._supervisor.results import BudgetResult

_INTEGRATED = 18  # cudaDevAttrIntegrated


def read_budget(value: object) -> int | float:
    """Bytes, or as a float a share of the device."""
    if not isinstance(value, str) or "%" not in value:
        return int(parameters.read_parameter("budget", value, {"budget": _size}))
    number = re.fullmatch(r"\s*(\d{1,3}(\.\d{1,6})?)\s*%\s*", value)
    if not number or not 0 < float(number[1]) <= 100:
        raise ConfigError(f"budget is {shown(value)}: write a share up to 100%, such as 80%")
    count, reason = count_devices()
    if not count:
        raise ConfigError(
            f'budget is {shown(value)}, a share of the GPU, but {reason}; write a size, as in "2GB"'
        )
    return float(number[1]) / 100


def _size(value: object) -> int:
    """Holoscan drops a size's decimal part, but it never reads a budget, so "1.5GB" is exact."""
    return read_size(value, allow_zero=False, keeps_decimals=True)


def _make_cap(budget: int | float, device: int) -> _core.SharedCap:
    if isinstance(budget, int):
        return _core.SharedCap(budget, True)
    _, total = _core.device_memory(device)
    return _core.SharedCap(int(budget * total), bool(_core.device_attribute(_INTEGRATED, device)))


def within(cap: _core.SharedCap, config: HeapConfig, keeps_limits: bool) -> HeapConfig:
    """The config under a budget. Memory of a kind that the cap does not count keeps its own sizes.

    `keeps_limits` is for a pool that a condition waits on, since its limit paces the app.
    """

    def under_the_cap(subheap: SubheapConfig) -> SubheapConfig:
        subheap = replace(subheap, initial=0, fixed=False)
        if subheap.source == MemorySource.device_pool:
            # A CUDA pool reserves 32 MB at a time, which no budget could bound.
            subheap = replace(
                subheap, source=MemorySource.device_malloc, wants_texture_alignment=True
            )
        if keeps_limits:
            return subheap
        return replace(subheap, limit=cap.limit, block_size=0, has_the_budget=True)

    subheaps = tuple(
        under_the_cap(subheap) if cap.counts(subheap.kind) else subheap
        for subheap in config.subheaps
    )
    if keeps_limits or not any(cap.counts(subheap.kind) for subheap in subheaps):
        return replace(config, subheaps=subheaps, shared=cap)
    return replace(config, subheaps=subheaps, shared=cap, limit=None, wait_when_exhausted=True)


class Budget:
    """The heaps under one cap. To back-pressure they look like one pool."""

    def __init__(self, budget: int | float, device: int) -> None:
        self.cap = _make_cap(budget, device)
        self.pauses: dict[str, int] = {}  # how many of each paced source's frames had to wait
        self._heaps: dict[int, tuple[_core.Heap, list[Kind]]] = {}

    def add(self, pool: RegisteredPool) -> None:
        if (config := pool.info.heap_config).shared and isinstance(pool.heap, _core.Heap):
            pool.heap.note_tick_needs()
            kinds = [each.kind for each in config.subheaps if self.cap.counts(each.kind)]
            # A new dict, since schedulers' threads read the old one with no lock.
            self._heaps = self._heaps | {pool.number: (pool.heap, kinds)}

    def remove(self, pools: Sequence[RegisteredPool]) -> None:
        """They stay under the cap, but their operators' needs are no longer asked for."""
        numbers = {pool.number for pool in pools}
        self._heaps = {key: each for key, each in self._heaps.items() if key not in numbers}

    def result(self) -> BudgetResult:
        stats = plain_stats(self.cap.snapshot())
        return BudgetResult(stats, self.cap.counts(Kind.system), dict(self.pauses))

    def in_use(self) -> int:
        return sum(each["in_use"] for each in self.cap.snapshot()["subheaps"])

    def has_room_for(self, sizes: Sequence[int]) -> bool:
        return not self._heaps or next(iter(self._heaps.values()))[0].has_shared_room_for(sizes)

    def tick_needs(self) -> dict[int, list[int]]:
        needs: dict[int, list[int]] = defaultdict(list)
        for heap, kinds in self._heaps.values():
            for kind in kinds:
                for label, sizes in heap.tick_needs(kind).items():
                    needs[label] += sizes
        return needs
