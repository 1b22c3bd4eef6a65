"""What each process of an app leaves for the one that reports. It lasts only until then."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path

from holopool._memory.info import AllocatorInfo
from holopool._stats import Snapshot

SUFFIX = ".result"


@dataclass
class TorchUse:
    ticks: int = 0  # that were measured
    allocations: int = 0
    peak: int = 0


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


def read_results(folder: Path) -> list[ProcessResult]:
    """The app's own first. The folder must be one that only this user can write to."""
    results = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob(f"*{SUFFIX}"))]
    return sorted(results, key=lambda result: not result.is_the_app)
