"""Memory by operator: one row for each kind of memory that it has had from each pool or library."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from holopool._report.results import ProcessResult

# An operator is growing if its peak rose in this many ticks, the latest near the end of a run.
_RISES, _NEAR_THE_END = 8, 0.9


@dataclass(frozen=True)
class Use:
    operator: str
    source: str  # a library, or the name of one of the app's pools
    is_library: bool
    memory: str
    peak_in_use: int
    allocations_per_frame: float | None  # None for a share, or outside a tick
    waits: int
    growing: bool


def uses_of(results: Sequence[ProcessResult]) -> list[Use]:
    """Each operator's rows together, the largest first."""
    uses = [use for result in results for use in _uses_in(result)]
    totals: Counter[str] = Counter()
    for use in uses:
        totals[use.operator] += use.peak_in_use
    return sorted(uses, key=lambda use: (-totals[use.operator], use.operator, -use.peak_in_use))


def _uses_in(result: ProcessResult) -> Iterator[Use]:
    ticks = sum(map(Counter, result.ticks), Counter[str]())
    for info, snapshot in result.pools:
        for pool in snapshot["pools"]:
            for label, (waits, rises, last_rise) in pool["waits_and_rises"].items():
                name = info.name_of(label)
                _, peak, _, allocations = pool["holders"].get(label, (0, 0, 0, 0))
                longest_run = max((run.get(name, 0) for run in result.ticks), default=0)
                growing = rises >= _RISES and last_rise >= _NEAR_THE_END * longest_run
                each = allocations / ticks[name] if ticks[name] else None
                kind = pool["kind"].name
                yield Use(name, info.name, bool(info.library), kind, peak, each, waits, growing)
    for name, use in result.torch.items():
        if use.allocations:
            yield Use(
                name, "PyTorch", True, "device", use.peak, use.allocations / use.ticks, 0, False
            )
