"""What each process of an app leaves for the one that reports. It lasts only until then."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from holopool._config.identity import Identity, labels_of
from holopool._memory.findings import Finding
from holopool._memory.info import AllocatorInfo
from holopool._stats import Snapshot, Stats
from holopool._trace.figures import Figures

SUFFIX = ".result"


@dataclass
class TorchUse:
    ticks: int = 0  # that were measured
    allocations: int = 0
    peak: int = 0
    has_no_statistics: bool = False


@dataclass(frozen=True)
class BudgetUse:
    stats: Stats  # of all that it counts
    counts_host_memory: bool
    pauses: dict[str, int]  # by source


@dataclass
class ProcessResult:
    pid: int
    is_the_app: bool
    is_final: bool = False  # if not, it is from a moment before the process ended
    pools: list[tuple[AllocatorInfo, Snapshot]] = field(default_factory=list)
    ticks: list[dict[str, int]] = field(default_factory=list)  # for each run, by operator
    torch: dict[str, TorchUse] = field(default_factory=dict)
    not_ours: dict[int, int] = field(default_factory=dict)  # the most bytes, by device
    problems: list[str] = field(default_factory=list)
    budget: BudgetUse | None = None
    trace: str | None = None  # its pools have their places in `pools` for numbers, from 1
    had_a_bad_config: bool = False
    findings: list[Finding] | None = None  # None if nothing was sanitized

    def figures(self) -> dict[int, Figures]:
        return {n: Figures.of(*pool, self.ticks) for n, pool in enumerate(self.pools, 1)}


class PoolResult(NamedTuple):
    label: str
    identity: Identity
    info: AllocatorInfo
    snapshot: Snapshot
    process: ProcessResult


def pools_of(results: Sequence[ProcessResult], by_askers: bool = True) -> list[PoolResult]:
    """The app's own, and then those of the libraries that were used."""
    pools = [
        (info.identity_in(snapshot), info, snapshot, result)
        for result in results
        for info, snapshot in result.pools
        if not info.library
        or any(it["allocations"] + it["failures"] for it in snapshot["subheaps"])
    ]
    pools.sort(key=lambda each: bool(each[1].library))
    labels = labels_of([identity if by_askers else info.identity for identity, info, *_ in pools])
    return [PoolResult(label, *pool) for label, pool in zip(labels, pools, strict=True)]


def read_results(folder: Path) -> list[ProcessResult]:
    """The app's own first. The folder must be one that only this user can write to."""
    results = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob(f"*{SUFFIX}"))]
    return sorted(results, key=lambda result: not result.is_the_app)
