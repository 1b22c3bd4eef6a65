"""The most that some of a trace's pools had out at once. No size below that can be enough."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from holopool import _core
from holopool._config.schemas import aligned
from holopool._core import Kind
from holopool._core import TraceEvent as Event
from holopool._trace.reader import Records, Trace, pool_numbers, selected

_FEW_SIZES = 8


@dataclass
class Need:
    allocations: int = 0
    allocations_at_peak: int = 0
    fullest_chunk: int = 0  # of the trace
    failures: int = 0
    largest_request: int = 0
    live_bytes: int = 0
    live_blocks: int = 0
    # With what a request could not have had without a wait: set aside, or pending on other streams.
    bytes: int = 0
    blocks: int = 0
    _sizes: set[int] = field(default_factory=set)
    _bytes_now: int = 0
    _blocks_now: int = 0

    @property
    def sizes_vary(self) -> bool:
        return len(self._sizes) > _FEW_SIZES

    def add(self, records: Records, block_sizes: Mapping[int, int]) -> None:
        """`block_sizes` has those of the heaps whose blocks are all alike."""
        event, requested = records["event"].copy(), records["size"].astype(np.int64)
        sizes, asks = aligned(requested), event != Event.free
        signs = (event == Event.allocate).astype(np.int64) - (event == Event.free)
        levels = self._bytes_now + np.cumsum(signs * sizes), self._blocks_now + np.cumsum(signs)
        self._bytes_now, self._blocks_now = int(levels[0][-1]), int(levels[1][-1])
        if not asks.any():
            return
        failed = event == Event.failure  # it needed its room for a moment
        live_bytes, live_blocks = (levels[0] + failed * sizes)[asks], (levels[1] + failed)[asks]
        records, sizes = selected(records, asks), sizes[asks]

        withheld = records["detail"].astype(np.int64) * _core.ALIGNMENT * ~failed[asks]
        withheld_blocks = np.zeros_like(withheld)
        for heap, block_size in block_sizes.items():
            own = records["heap"] == heap
            largest = np.maximum.accumulate(sizes[own])
            withheld_blocks[own] = -(-withheld[own] // np.maximum(largest, aligned(block_size)))
            withheld[own] = withheld_blocks[own] * largest

        if live_bytes.max() > self.live_bytes:
            self.live_bytes = int(live_bytes.max())
            self.allocations_at_peak = self.allocations + int(live_bytes.argmax())
        self.live_blocks = max(self.live_blocks, int(live_blocks.max()))
        self.bytes = max(self.bytes, int((live_bytes + withheld).max()))
        self.blocks = max(self.blocks, int((live_blocks + withheld_blocks).max()))
        self.largest_request = max(self.largest_request, int(requested[asks].max()))
        self.allocations += len(records)
        self.failures += int(failed.sum())
        if not self.sizes_vary:
            self._sizes.update(np.unique(sizes)[: _FEW_SIZES + 1].tolist())

    def cover(self, in_use: int, blocks: int, largest_request: int) -> None:
        """The engine's own peaks, for a trace that lacks a part of the run."""
        self.live_bytes = max(self.live_bytes, min(in_use, blocks * aligned(largest_request)))
        self.live_blocks = max(self.live_blocks, blocks)
        self.bytes, self.blocks = max(self.bytes, self.live_bytes), max(self.blocks, blocks)
        self.largest_request = max(self.largest_request, largest_request)


def need_of(trace: Trace, heaps: Collection[int], kinds: Collection[Kind] = tuple(Kind)) -> Need:
    """Of the whole run, even if the trace is abridged."""
    trace = trace.abridged_from or trace
    key = frozenset(trace.kinds_used.keys() & heaps), frozenset(kinds)
    if key not in trace.needs:
        trace.needs[key] = _need_in_the_events(trace, *key)
    need: Need = replace(trace.needs[key])
    for peaks in (trace.peaks.get(number) for number in heaps if not trace.is_whole):
        for kind in kinds:
            if peaks and kind.name in peaks.kinds:
                need.cover(*peaks.kinds[kind.name])
    return need


def _need_in_the_events(trace: Trace, heaps: Collection[int], kinds: Collection[Kind]) -> Need:
    need = Need()
    sizes = {number: size for number in heaps if (size := trace.heaps[number].block_size)}
    counted = [number for number in heaps if trace.heaps[number].is_counted]
    is_wanted = np.zeros((max(trace.heaps, default=0) + 1, len(Kind)), bool)
    is_wanted[np.ix_(list(heaps), list(kinds))] = True
    for number, records in enumerate(trace.chunks() if heaps else ()):
        event = records["event"].copy()
        wanted = (event == Event.allocate) | (event == Event.free) | (event == Event.failure)
        wanted &= is_wanted.take(pool_numbers(records))
        wanted &= records["size"] < 2**48  # no size would serve a request past the address space
        if not wanted.any():
            continue
        records, before = selected(records, wanted), need.bytes
        if counted:  # there the detail is a stream's number, and nothing is withheld
            records["detail"][np.isin(records["heap"], counted)] = 0
        need.add(records, sizes)
        if need.bytes > before:
            need.fullest_chunk = number
    return need
