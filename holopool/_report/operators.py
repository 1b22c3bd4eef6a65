"""Memory by operator: one row for each kind of memory that it has had from each pool or library."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from holopool._memory.growth import Habit
from holopool._report.results import PoolResult, ProcessResult, pools_of


@dataclass(frozen=True)
class Use:
    operator: str
    source: str  # a library, or the label of one of the app's pools
    is_library: bool
    memory: str
    peak_in_use: int
    allocations_per_frame: float | None  # None for a share, or outside a tick
    waits: int
    growing: bool


def uses_of(results: Sequence[ProcessResult]) -> list[Use]:
    """Each operator's rows together, the largest first."""
    uses = [use for pool in pools_of(results) for use in _uses_of(pool)]
    uses += [
        Use(name, "PyTorch", True, "device", use.peak, use.allocations / use.ticks, 0, False)
        for result in results
        for name, use in result.torch.items()
        if use.allocations
    ]
    totals: Counter[str] = Counter()
    for use in uses:
        totals[use.operator] += use.peak_in_use
    return sorted(uses, key=lambda use: (-totals[use.operator], use.operator, -use.peak_in_use))


def _uses_of(pool: PoolResult) -> Iterator[Use]:
    info, runs = pool.info, pool.process.ticks
    source, ticks = info.library or pool.label, sum(map(Counter, runs), Counter[str]())
    for memory in pool.snapshot["subheaps"]:
        for label, figures in memory["waits_and_rises"].items():
            name, habit = info.name_of(label), Habit(*figures)
            _, peak, _, allocations = memory["holders"].get(label, (0, 0, 0, 0))
            each = allocations / ticks[name] if ticks[name] else None
            kind, growing = memory["kind"].name, habit.is_growing(info, runs)
            yield Use(name, source, bool(info.library), kind, peak, each, habit.waits, growing)
