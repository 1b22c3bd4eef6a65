"""What `tune` and `report` say of each pool of a traced run, and of the budget for them all."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from holopool._config.identity import Identity, display_names_of
from holopool._config.schemas import BLOCK, UNBOUNDED, Settings, spelled
from holopool._config.sizes import MB, format_size, round_up_size, spell_size
from holopool._supervisor.results import OperatorUse, PoolPeaks
from holopool._trace.abridged import abridged
from holopool._trace.least import Sizes, block_sizes, capped_sizes, least_budget
from holopool._trace.needs import Need, need_of
from holopool._trace.reader import Trace, TracedHeap

DEFAULT_HEADROOM = 0.2
_REUSES_TO_SETTLE = 10
_LAST_PART = 0.8
_MOST_QUEUED_FRAMES = 2  # at one port, as measured on one thread of Holoscan 5.0


@dataclass(frozen=True)
class Sizing:
    identity: Identity  # as a config will find it
    shown_as: Identity  # with the operators that drew on it, if it was given to none
    display_name: str
    library: str | None
    section: tuple[str, ...] | None
    configured: int | None
    peak_in_use: int  # in blocks that just fit the requests
    peak_in_blocks: int  # in the pool's own blocks, as `run` shows it
    peak_reserved: int
    waits: int
    least: int | None  # None if it leaks, or was not used
    suggested: int | None
    was_too_small: bool
    keeps_its_limit: bool  # under a budget
    leaks: tuple[str, ...]
    parameters: Settings  # the sizes to set, in bytes
    unchanged: Settings  # the rest of the section, as it was written
    notes: tuple[str, ...]
    stock_arguments: Settings = field(default_factory=dict)  # see stock_sizes.py

    @property
    def headroom(self) -> int | None:
        return None if self.least is None or self.suggested is None else self.suggested - self.least

    def values(self) -> Settings:
        return self.unchanged | spelled(self.parameters)

    def as_json(self) -> dict[str, object]:
        fields = [
            "library",
            "configured",
            "peak_in_use",
            "peak_in_blocks",
            "peak_reserved",
            "waits",
            "least",
        ]
        fields += ["headroom", "suggested", "leaks", "notes", "stock_arguments"]
        return (
            {"name": self.identity.name, "class": self.identity.class_name}
            | self.shown_as.as_json(self.display_name)
            | {"section": self.section or (self.display_name,), "lifted": self.was_too_small}
            | {name: getattr(self, name) for name in fields}
            | {"parameters": self.values()}
        )


@dataclass(frozen=True)
class BudgetSizing:
    least: int
    suggested: int
    peak_in_use: int  # it runs in about this, if its pools trade memory and its requests wait
    is_least_an_estimate: bool = False

    @property
    def option(self) -> str:
        return f"--budget {spell_size(self.suggested)}"


def size_budget(traces: Sequence[Trace], headroom: float) -> BudgetSizing | None:
    """Each process has a budget of its own. There is none for an app that leaks."""
    if any(
        trace.peaks[n].leaks for trace in traces for n in trace.servable_heaps.keys() & trace.peaks
    ):
        return None
    least = max((least_budget(trace, 1 + headroom) for trace in traces), default=0)
    if not least:
        return None
    in_use = max(need_of(trace, trace.servable_heaps).live_bytes for trace in traces)
    ample = max(least * (1 + headroom), *(least + _backlog(it, it.uses) for it in traces))
    return BudgetSizing(least, round_up_size(ample), in_use, any(map(abridged, traces)))


def _backlog(trace: Trace, uses: Iterable[OperatorUse]) -> int:
    """The bytes of frames that can queue if the app falls behind its clocks.

    The traced run may have kept up, and so not show them. A request cannot wait for them to be
    freed, since their receivers run on its own thread.
    """
    senders = (use for use in uses if use.operator in trace.senders_that_run_ahead)
    one_frame_each = sum(max(it.made_in_a_frame, it.received_in_a_frame) for it in senders)
    return _MOST_QUEUED_FRAMES * one_frame_each


def with_display_names(sizings: Sequence[Sizing]) -> list[Sizing]:
    """The app's own first, and of the libraries those that were used."""
    kept = [each for each in sizings if not each.library or each.peak_in_use]
    kept.sort(key=lambda each: bool(each.library))
    display_names = display_names_of([each.shown_as for each in kept])
    return [
        replace(each, display_name=display_name)
        for each, display_name in zip(kept, display_names, strict=True)
    ]


def size_pool(
    trace: Trace, heap: TracedHeap, headroom: float, budget: BudgetSizing | None
) -> Sizing:
    need, config = need_of(trace, [heap.number]), trace.info(heap).heap_config
    peaks = trace.peaks.get(heap.number) or PoolPeaks()
    used = trace.kinds_used.get(heap.number, ()) if need.allocations else ()
    pools = tuple(pool for pool in config.subheaps if pool.kind in used) or config.subheaps
    configured = replace(config, subheaps=pools).cap

    sizes = None
    if used and not peaks.leaks and heap.schema is not UNBOUNDED:
        find = block_sizes if heap.schema is BLOCK else capped_sizes
        own = (it for it in trace.uses if it.operator in peaks.holders and not it.is_library)
        headroom = max(headroom, _backlog(trace, own) / max(need.bytes, 1))
        sizes = find(trace, heap, need, 1 + headroom)
        if None in heap.condition_sizes and not sizes.was_too_small:
            sizes = Sizes(configured or 0, configured or 0, False, {})
    parameters = sizes.parameters if sizes else {}
    return Sizing(
        heap.identity,
        trace.identity_of(heap),
        heap.name,
        heap.library,
        heap.section,
        configured,
        need.live_bytes,
        max(need.live_bytes, _in_blocks(peaks)),
        peaks.peak_reserved,
        peaks.waits,
        sizes.least if sizes else None if peaks.leaks or not used else need.bytes,
        sizes.advised if sizes else None if used else configured,
        bool(sizes and sizes.was_too_small),
        bool(heap.condition_sizes),
        peaks.leaks,
        # Another run may have more frames in flight.
        parameters and parameters | {"on_exhausted": "wait"},
        spelled({key: value for key, value in heap.given.items() if key not in heap.from_code}),
        tuple(_notes(heap, need, peaks, sizes, budget)),
    )


def _in_blocks(peaks: PoolPeaks) -> int:
    return sum(in_use for in_use, _, _ in peaks.kinds.values())


def _notes(
    heap: TracedHeap, need: Need, peaks: PoolPeaks, sizes: Sizes | None, budget: BudgetSizing | None
) -> Iterator[str]:
    if peaks.leaks:
        yield (
            f"A leak: {' and '.join(map(repr, peaks.leaks))} kept more and more to the end, so "
            "no size is enough. Make it let go, or if it keeps a set number, run until it has them."
        )
        return
    if need.failures:
        yield "A request failed, so the run may not show all that it needs. `holopool tune` does."
    if heap.library:
        return
    if not need.allocations:
        yield "Nothing was allocated from it."
        return
    if need.allocations_at_peak > _LAST_PART * need.allocations:
        yield "It was still growing near the end of the run: run for longer, or look for a leak."
    if need.allocations < _REUSES_TO_SETTLE * need.live_blocks:
        yield "The run was too short to show a steady state: run for longer."
    if sizes is None:
        yield from _how_to_pool(heap, budget)
    else:
        yield from _about_the_sizes(heap, need, sizes)
    if heap.schema is BLOCK and _in_blocks(peaks) > 2 * need.live_bytes + MB:
        yield (
            f"Frames asked for {format_size(need.live_bytes)}, and took "
            f"{format_size(_in_blocks(peaks))} in whole blocks, which `run` shows as in use."
        )
    if not heap.cuda and heap.schema is not BLOCK:
        yield "This was the host back end. With a GPU more memory is pending, so measure there too."


def _how_to_pool(heap: TracedHeap, budget: BudgetSizing | None) -> Iterator[str]:
    option = f"{budget.option} " if budget else ""
    if heap.cuda and heap.given.get("unknown_readers", "sync") == "sync":
        yield (
            "It has no cap, and calls cudaMalloc and cudaFree for each buffer. To pool it, use "
            f"`holopool run {option}--unknown-readers fence`."
        )
    elif budget:
        yield f"It has no cap. To give it one, use `holopool run {budget.option}`."


def _about_the_sizes(heap: TracedHeap, need: Need, sizes: Sizes) -> Iterator[str]:
    if sizes.is_least_an_estimate:
        yield "The least is an estimate, from the fullest parts of this run. The sizes fit it all."
    if sizes.was_too_small:
        yield "Its cap was too small: the app fails without these sizes."
    if not sizes.parameters:
        yield "A MemoryAvailableCondition paces the app by its size, so that stays as it is."
    elif heap.schema is not BLOCK:
        if 1.1 * need.live_bytes < need.bytes <= sizes.least:
            yield f"It could do with about {format_size(need.live_bytes)}, but would wait more."
    elif need.live_blocks < need.blocks <= sizes.parameters["num_blocks"]:
        yield f"It could do with `num_blocks: {need.live_blocks}`, but would wait more."
    if heap.schema is BLOCK and sizes.least > 2 * need.bytes + MB:
        yield f"Its requests differ in size. Under `--budget` they take {format_size(need.bytes)}."
