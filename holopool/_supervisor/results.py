"""The one model of results. Tables, `--json`, metrics, `tune` and `report` all read it.

Each process of an app sends a `ProcessResult` as JSON, and `Results` puts them together. Sizes are
in bytes. These messages last only as long as the command, so their layout may change freely. The
exception is `PoolPeaks`, which traces store.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from holopool._config.identity import Identity, display_names_of
from holopool._stats import Stats


@dataclass(frozen=True)
class OperatorUse:
    """What one operator has had of one kind of memory, from one pool or library."""

    operator: str
    source: str  # a library, or the display name of one of the app's pools
    is_library: bool
    memory: str
    peak_in_use: int
    allocations_per_frame: float | None  # None for a share, or outside a tick
    waits: int
    growing: bool


@dataclass(frozen=True)
class Barriers:
    """A pool's fences, and its waits for the whole device."""

    fences: int
    device_waits: int
    fenced_for: dict[str, int]  # by operator, the frees that needed one on its account
    device_waits_for: dict[str, int]
    advice: list[str]


@dataclass(frozen=True)
class PoolPeaks:
    """What sizing needs, and a trace's events do not tell. Traces store it too."""

    peak_reserved: int = 0
    waits: int = 0
    cap_raises: int = 0  # how often `tune` raised a cap, where a request would have failed
    leaks: tuple[str, ...] = ()  # the holders that leak
    holders: dict[str, int] = field(default_factory=dict)  # the peak of each
    # By kind of memory: the peak in use, the most blocks, and the largest request.
    kinds: dict[str, tuple[int, int, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class ConfigSection:
    """The section of the app's own config that a pool read."""

    file: str
    values: dict[str, Any]


@dataclass(frozen=True)
class PoolResult:
    number: int  # in its process's trace
    identity: Identity  # as `--config` matches it
    shown_as: Identity  # with the operators that drew on it, if it was given to none
    library: str | None
    backend: str
    process: int
    has_the_budget: bool  # for its cap, in place of its own sizes
    stats: Stats
    stats_by_memory: dict[str, Stats]
    operators: list[OperatorUse]
    barriers: Barriers
    peaks: PoolPeaks
    reserved_by_device: dict[int, int]
    refused_by: str | None  # "--budget" or "--config", if a request did not fit in its sizes
    lost_frames: str | None  # why a C++ operator or a condition went without memory
    section: ConfigSection | None  # only under `tune`
    display_name: str = ""  # which no other pool of the app has

    @property
    def title(self) -> str:
        if self.library:
            return f"The pool for {self.library}"
        return f"{self.identity.class_name} {self.display_name or self.identity.name!r}"


@dataclass(frozen=True)
class Finding:
    """A memory bug that the sanitizer found. docs/sanitizer.md explains the fields."""

    kind: str
    severity: str
    operator: str
    count: int
    message: str
    frame: int | None
    size: int | None
    offset: int | None
    maker: str | None
    line: str | None
    shape: tuple[int, ...] | None

    @property
    def key(self) -> tuple[object, ...]:
        """Findings with the same key are repeats of one bug."""
        return self.kind, self.severity, self.operator, self.maker, self.line


@dataclass(frozen=True)
class BudgetResult:
    stats: Stats  # of all the memory that the budget counts
    counts_host_memory: bool
    pauses: dict[str, int]  # by source, the frames that had to wait


@dataclass
class ProcessResult:
    pid: int
    is_the_app: bool = False
    is_final: bool = False  # if not, it is from a moment before the process ended
    is_running: bool = False  # whether a run was under way at that moment
    runs: int = 0  # that have begun
    ticks: dict[str, int] = field(default_factory=dict)  # by operator, over all the runs
    pools: list[PoolResult] = field(default_factory=list)
    budget: BudgetResult | None = None
    coverage_gaps: list[str] = field(default_factory=list)  # what we could not watch or check
    is_watch_on: bool = True
    has_a_failed_run: bool = False
    config_entries: list[tuple[str, ...]] = field(default_factory=list)  # those that found a pool
    config_error: str | None = None
    # The rest is filled in by subscribers.
    unpooled: list[OperatorUse] = field(default_factory=list)  # memory that we only count
    unpooled_by_device: dict[int, int] = field(default_factory=dict)  # what that reserves now
    other_device_memory: dict[int, int] = field(default_factory=dict)  # the most, by device
    findings: list[Finding] | None = None  # None if nothing was sanitized
    trace: str | None = None
    notes: list[str] = field(default_factory=list)  # faults that change no verdict

    def encode(self) -> bytes:
        # The standard encoder escapes the lone surrogates that a file's name can have.
        return json.dumps(msgspec.to_builtins(self, str_keys=True)).encode()

    @classmethod
    def decode(cls, data: bytes) -> "ProcessResult":
        return msgspec.convert(json.loads(data), cls, str_keys=True)


class Results:
    """The results of all of an app's processes."""

    def __init__(self, processes: Sequence[ProcessResult]) -> None:
        self.processes = sorted(processes, key=lambda process: not process.is_the_app)
        used = [
            pool
            for process in self.processes
            for pool in process.pools
            if not pool.library or pool.stats.allocations + pool.stats.failures
        ]
        used.sort(key=lambda pool: bool(pool.library))
        display_names = display_names_of([pool.shown_as for pool in used])
        # The app's own pools, and then those of the libraries that were used.
        self.pools = [
            replace(pool, display_name=display_name)
            for pool, display_name in zip(used, display_names, strict=True)
        ]

    @property
    def operators(self) -> list[OperatorUse]:
        """Each operator's rows are together, and the largest come first."""
        ticks = {process.pid: process.ticks for process in self.processes}
        uses = []
        for pool in self.pools:
            for use in pool.operators:
                held = pool.stats_by_memory[use.memory].holders.get(use.operator)
                frames = ticks[pool.process].get(use.operator)
                each = (held.allocations if held else 0) / frames if frames else None
                source = pool.library or pool.display_name
                uses.append(replace(use, source=source, allocations_per_frame=each))
        uses += [use for process in self.processes for use in process.unpooled]
        totals: Counter[str] = Counter()
        for use in uses:
            totals[use.operator] += use.peak_in_use
        return sorted(uses, key=lambda use: (-totals[use.operator], use.operator, -use.peak_in_use))

    @property
    def findings(self) -> list[Finding] | None:
        """One for each bug, errors first. None if nothing was sanitized."""
        if all(process.findings is None for process in self.processes):
            return None
        merged: dict[tuple[object, ...], Finding] = {}
        for found in (each for process in self.processes for each in process.findings or ()):
            first = merged.get(found.key)
            merged[found.key] = replace(first, count=first.count + found.count) if first else found
        return sorted(merged.values(), key=lambda found: found.severity)

    @property
    def budgets(self) -> dict[int, BudgetResult]:
        """By process id. Each process has a budget of its own."""
        return {each.pid: each.budget for each in self.processes if each.budget}

    @property
    def other_device_memory(self) -> dict[int, int]:
        """Each process takes the others' memory for foreign, so the least figure is the nearest."""
        figures = [process.other_device_memory for process in self.processes]
        devices = sorted({device for each in figures for device in each})
        return {device: min(it[device] for it in figures if device in it) for device in devices}
