"""The one model of results. Tables, `--json`, metrics, `tune` and `report` all read it.

Each process of an app sends a `ProcessResult` as JSON, and `Results` puts them together. Sizes are
in bytes. These messages last only as long as the command, so their layout may change freely. The
exception is `PoolPeaks`, which traces store.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec

from holopool._config.identity import Identity, display_names_of
from holopool._stats import Stats
from holopool._supervisor.merging import merged_by_key, stats_in_turn, sum_of_stats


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
    allocated: int = 0  # the bytes that all its allocations asked for. Not known for PyTorch
    estimated: bool = False  # whether the peak, or a part of it, is an estimate
    # These do not depend on how threads took turns; see native/engine/ledger/tick_use.h.
    working_set: int = 0  # the most that its start made at once, plus the most that a frame did
    made_in_a_frame: int = 0
    received_in_a_frame: int = 0
    later_allocations: int = 0

    def plus(self, other: "OperatorUse") -> "OperatorUse":
        each = [it.allocations_per_frame for it in (self, other)]
        return replace(
            self,
            peak_in_use=self.peak_in_use + other.peak_in_use,
            allocations_per_frame=sum(filter(None, each)) if each != [None, None] else None,
            waits=self.waits + other.waits,
            growing=self.growing or other.growing,
            allocated=self.allocated + other.allocated,
            estimated=self.estimated or other.estimated,
            working_set=self.working_set + other.working_set,
            made_in_a_frame=self.made_in_a_frame + other.made_in_a_frame,
            received_in_a_frame=self.received_in_a_frame + other.received_in_a_frame,
            later_allocations=self.later_allocations + other.later_allocations,
        )

    def followed_by(self, later: "OperatorUse", still_held: int) -> "OperatorUse":
        """For two runs."""
        return replace(
            self.plus(later),
            peak_in_use=max(self.peak_in_use, still_held + later.peak_in_use),
            working_set=max(self.working_set, later.working_set),
            made_in_a_frame=max(self.made_in_a_frame, later.made_in_a_frame),
            received_in_a_frame=max(self.received_in_a_frame, later.received_in_a_frame),
        )


@dataclass(frozen=True)
class GraphEntry:
    """An operator's place in its graph."""

    class_name: str
    receivers: list[str]
    queue_room: int  # as in `OperatorNode`
    is_threaded: bool  # whether its scheduler has threads of its own
    # Whether the order of ticks and frees may differ in another run: with such a scheduler, with
    # timers, or with threads of the app's own.
    timing_varies: bool


@dataclass(frozen=True)
class Total:
    """The most that was in use on one device or on the host, in the parts that it had then."""

    device: int | None  # None for the host
    pools: int
    libraries: int  # their caches, which include their live arrays
    direct: int  # taken straight from CUDA
    rest: int

    @property
    def place(self) -> str:
        return "host" if self.device is None else f"device {self.device}"

    @property
    def parts(self) -> dict[str, int]:
        return {part: size for part, size in vars(self).items() if part != "device"}

    @property
    def total(self) -> int:
        return sum(self.parts.values())

    def plus(self, other: "Total") -> "Total":
        """For two processes. On a device, each has the other's memory in its rest."""
        parts = (
            self.pools + other.pools,
            self.libraries + other.libraries,
            self.direct + other.direct,
        )
        whole = self.total + other.total if self.device is None else max(self.total, other.total)
        return Total(self.device, *parts, max(0, whole - sum(parts)))


@dataclass(frozen=True)
class BarrierCause:
    """One reason why a pool fences or waits for the device. _report/advice.py words the advice."""

    kind: Literal["unknown", "unseen", "sync"]
    operators: list[str]  # the most to blame first
    hiding: list[str]  # the operators with a stream that only the present setting covers
    is_outside_ticks: bool = False  # whether some buffers were asked for there


@dataclass(frozen=True)
class Barriers:
    """A pool's fences, and its waits for the whole device."""

    fences: int
    device_waits: int
    fenced_for: dict[str, int]  # by operator, the frees that needed one on its account
    device_waits_for: dict[str, int]
    causes: list[BarrierCause]

    def plus(self, other: "Barriers") -> "Barriers":
        causes = {cause.kind: cause for cause in (*self.causes, *other.causes)}
        return Barriers(
            self.fences + other.fences,
            self.device_waits + other.device_waits,
            dict((Counter(self.fenced_for) + Counter(other.fenced_for)).most_common()),
            dict((Counter(self.device_waits_for) + Counter(other.device_waits_for)).most_common()),
            list(causes.values()),
        )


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

    def followed_by(self, later: "PoolPeaks") -> "PoolPeaks":
        return PoolPeaks(
            max(self.peak_reserved, later.peak_reserved),
            self.waits + later.waits,
            self.cap_raises + later.cap_raises,
            tuple(sorted({*self.leaks, *later.leaks})),
            merged_by_key([*self.holders.items(), *later.holders.items()], max),
            merged_by_key(
                [*self.kinds.items(), *later.kinds.items()],
                lambda a, b: (max(a[0], b[0]), max(a[1], b[1]), max(a[2], b[2])),
            ),
        )


@dataclass(frozen=True)
class ConfigSection:
    """The section of the app's own config that a pool read."""

    file: str
    values: dict[str, Any]


@dataclass(frozen=True)
class PoolResult:
    number: int  # in its process's trace
    row: int  # which it shares with the same pool in the app's other runs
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
    peak_requested: int  # `stats.peak_in_use` counts whole blocks
    peak_cached_in_ticks: int  # how much a library's own cache grew by there
    is_outside_budget: bool
    refused_by: str | None  # "--budget" or "--config", if a request did not fit in its sizes
    lost_frames: str | None  # why a C++ operator or a condition went without memory
    section: ConfigSection | None  # only under `tune`
    display_name: str = ""  # which no other pool of the app has

    @property
    def title(self) -> str:
        if self.library:
            return f"The pool for {self.library}"
        return f"{self.identity.class_name} {self.display_name or self.identity.name!r}"

    @property
    def is_cuda_itself(self) -> bool:
        """Whether this is no pool at all, but the memory that operators took straight from CUDA."""
        return self.library == "CUDA"

    @property
    def was_used(self) -> bool:
        return bool(self.stats.allocations + self.stats.failures + self.barriers.device_waits)

    def plus(self, other: "PoolResult") -> "PoolResult":
        """For two pools of one library."""
        by_memory = [*self.stats_by_memory.items(), *other.stats_by_memory.items()]
        uses = [((it.operator, it.memory), it) for it in (*self.operators, *other.operators)]
        return replace(
            self,
            stats=sum_of_stats(self.stats, other.stats),
            stats_by_memory=merged_by_key(by_memory, sum_of_stats),
            operators=list(merged_by_key(uses, OperatorUse.plus).values()),
            peak_requested=self.peak_requested + other.peak_requested,
        )

    def followed_by(self, later: "PoolResult") -> "PoolResult":
        """For one pool in two runs of an app. Counts add up, and each peak is the larger."""

        def in_turn(first: OperatorUse, second: OperatorUse) -> OperatorUse:
            held = self.stats_by_memory[first.memory].holders.get(first.operator)
            return first.followed_by(second, held.in_use if held else 0)

        by_memory = [*self.stats_by_memory.items(), *later.stats_by_memory.items()]
        uses = [((it.operator, it.memory), it) for it in (*self.operators, *later.operators)]
        return replace(
            self,
            shown_as=self.shown_as if self.shown_as.operators else later.shown_as,
            stats=stats_in_turn(self.stats, later.stats),
            stats_by_memory=merged_by_key(by_memory, stats_in_turn),
            operators=list(merged_by_key(uses, in_turn).values()),
            barriers=self.barriers.plus(later.barriers),
            peaks=self.peaks.followed_by(later.peaks),
            peak_requested=max(self.peak_requested, self.stats.requested + later.peak_requested),
            refused_by=self.refused_by or later.refused_by,
            lost_frames=self.lost_frames or later.lost_frames,
        )

    def with_rates_over(self, ticks: Mapping[str, int]) -> "PoolResult":
        """With its allocations spread over so many of each operator's frames."""

        def spread(use: OperatorUse) -> OperatorUse:
            held = self.stats_by_memory[use.memory].holders.get(use.operator)
            if not held or not (frames := ticks.get(use.operator)):
                return use
            return replace(use, allocations_per_frame=held.allocations / frames)

        return replace(self, operators=list(map(spread, self.operators)))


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
class Incident:
    """The first of one operator's; native/engine/ledger/incidents.h explains the fields."""

    check: str  # as `--fail-on` names it
    operator: str
    frame: int
    line: str | None
    count: int
    size: int | None
    memory: str

    def plus(self, other: "Incident") -> "Incident":
        return replace(self, count=self.count + other.count)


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
    most_ticks: dict[str, int] = field(default_factory=dict)  # by operator, in one run
    graph: dict[str, GraphEntry] = field(default_factory=dict)  # by operator
    pools: list[PoolResult] = field(default_factory=list)
    budget: BudgetResult | None = None
    coverage_gaps: list[str] = field(default_factory=list)  # what we could not watch or check
    is_watch_on: bool = True
    has_a_failed_run: bool = False
    config_entries: list[tuple[str, ...]] = field(default_factory=list)  # those that found a pool
    config_error: str | None = None
    # The rest is filled in by subscribers.
    unpooled: list[OperatorUse] = field(default_factory=list)  # from a library's own statistics
    totals: list[Total] = field(default_factory=list)
    has_own_cupy_allocator: bool = False
    findings: list[Finding] | None = None  # None if nothing was sanitized
    leaks: list[Finding] = field(default_factory=list)  # with or without the sanitizer
    may_leak: list[str] = field(default_factory=list)  # operators, in a run too short to tell
    # By operator, another that keeps the bare arrays which count under it, as their receiver.
    kept_by: dict[str, str] = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)
    device: str | None = None  # the name of its first GPU, once it has had a run
    trace: str | None = None
    notes: list[str] = field(default_factory=list)  # faults that change no verdict

    def encode(self) -> bytes:
        # The standard encoder escapes the lone surrogates that a file's name can have.
        return json.dumps(msgspec.to_builtins(self, str_keys=True)).encode()

    @classmethod
    def decode(cls, data: bytes) -> "ProcessResult":
        return msgspec.convert(json.loads(data), cls, str_keys=True)


def _named_as_its_library(pool: PoolResult) -> PoolResult:
    identity = Identity(pool.identity.class_name, pool.library or "")
    return replace(pool, identity=identity, shown_as=replace(pool.shown_as, name=identity.name))


class Results:
    """The results of all of an app's processes."""

    def __init__(self, processes: Sequence[ProcessResult]) -> None:
        self.processes = sorted(processes, key=lambda process: not process.is_the_app)
        pools = [pool for process in self.processes for pool in process.pools]
        # Those that a budget covers come first, since a merged entry has its first pool's cap.
        used = sorted(
            (_named_as_its_library(it) for it in pools if it.library and it.was_used),
            key=lambda pool: pool.is_outside_budget,
        )
        libraries = merged_by_key((((it.process, it.library), it) for it in used), PoolResult.plus)
        own = (((pool.process, pool.row), pool) for pool in pools if not pool.library)
        shown = [*merged_by_key(own, PoolResult.followed_by).values(), *libraries.values()]
        display_names = display_names_of([pool.shown_as for pool in shown])
        # The app's own pools, and then one for each library that was used, and for CUDA itself.
        self.pools = [
            replace(pool, display_name=display_name)
            for pool, display_name in zip(shown, display_names, strict=True)
        ]

    @property
    def operators(self) -> list[OperatorUse]:
        """Each operator's rows are together, and the largest come first."""
        uses = [
            replace(use, source=pool.library or pool.display_name)
            for pool in self.pools
            for use in pool.operators
        ]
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
    def peak_by_memory(self) -> dict[str, int]:
        """By kind of memory, the sum of the peaks in use of all pools and libraries."""
        peaks: Counter[str] = Counter()
        for pool in self.pools:
            peaks.update({kind: it.peak_in_use for kind, it in pool.stats_by_memory.items()})
        for use in (it for process in self.processes for it in process.unpooled):
            peaks[use.memory] += use.peak_in_use
        return dict(+peaks)

    @property
    def budgets(self) -> dict[int, BudgetResult]:
        """By process id. Each process has a budget of its own."""
        return {each.pid: each.budget for each in self.processes if each.budget}

    @property
    def totals(self) -> list[Total]:
        """The devices in order, and then the host. Processes are taken to peak together."""
        each = ((it.device, it) for process in self.processes for it in process.totals)
        totals = merged_by_key(each, Total.plus).values()
        return sorted(totals, key=lambda total: (total.device is None, total.device))
