"""Turns the engine's snapshot of a pool into its result, with names in place of labels."""

import os
from collections.abc import Iterator
from dataclasses import replace

from holopool._config.allocator_info import AllocatorInfo
from holopool._errors import CudaError
from holopool._snapshot import Snapshot
from holopool._stats import Stats, stats_of
from holopool._supervisor.barriers import barriers_of
from holopool._supervisor.growth import PeakRises, Ticks, leaks_in, signs_of_growth
from holopool._supervisor.pools import RegisteredPool
from holopool._supervisor.results import ConfigSection, OperatorUse, PoolPeaks, PoolResult


def measure_pool(
    pool: RegisteredPool,
    ticks: Ticks,
    total_ticks: Ticks,
    thorough: bool,
    with_section: bool = False,
) -> PoolResult:
    """`ticks` is each operator's longest run, and `total_ticks` all its runs together.

    A thorough snapshot asks CUDA which pending blocks have become idle.
    """
    try:
        snapshot = pool.heap.snapshot(thorough)
    except CudaError:  # the app has broken its context
        snapshot = pool.heap.snapshot(False)
    info, subheaps = pool.info, pool.info.heap_config.subheaps
    stats = plain_stats(snapshot)
    kinds = [each["kind"] for each in snapshot["subheaps"]]
    section = info.section() if with_section else None
    return PoolResult(
        number=pool.number,
        row=info.row or -pool.number,
        identity=info.identity,
        shown_as=info.identity_in(snapshot),
        library=info.library,
        backend=info.heap_config.backend,
        process=os.getpid(),
        has_the_budget=all(each.has_the_budget for each in subheaps),
        stats=stats,
        stats_by_memory={
            kind.name: stats if len(kinds) == 1 else plain_stats(snapshot, kind) for kind in kinds
        },
        operators=list(_operator_uses(info, snapshot, ticks, total_ticks)),
        barriers=barriers_of(info, snapshot),
        peaks=_peaks(info, snapshot, stats, ticks),
        peak_requested=min(
            stats.peak_in_use, sum(each["peak_requested"] for each in snapshot["subheaps"])
        ),
        peak_cached_in_ticks=snapshot["peak_cached_in_ticks"],
        is_outside_budget=info.is_outside_budget,
        refused_by=info.refused_by,
        lost_frames=info.lost_frames,
        section=ConfigSection(os.path.abspath(section.file.path), section.values())
        if section
        else None,
    )


def plain_stats(snapshot: Snapshot, kind: int | None = None) -> Stats:
    """With a dict of holders, which JSON can hold."""
    stats = stats_of(snapshot, kind)
    return replace(stats, holders=dict(stats.holders))


def _operator_uses(
    info: AllocatorInfo, snapshot: Snapshot, ticks: Ticks, total_ticks: Ticks
) -> Iterator[OperatorUse]:
    for subheap in snapshot["subheaps"]:
        for label, figures in subheap["waits_and_rises"].items():
            name = info.name_of(label)
            _, peak, _, allocations = subheap["holders"].get(label, (0, 0, 0, 0))
            frames = 0 if info.is_estimate else total_ticks.get(name)
            working_set, made, received, later = subheap["in_ticks"].get(label, (0, 0, 0, 0))
            yield OperatorUse(
                operator=name,
                source=info.name,
                is_library=bool(info.library),
                memory=subheap["kind"].name,
                # The engine adds up a holder's peaks over devices.
                peak_in_use=min(peak, snapshot["peak_in_use"]),
                allocations_per_frame=allocations / frames if frames else None,
                waits=PeakRises(*figures).waits,
                growing=any(signs_of_growth(subheap, label, ticks)),
                allocated=0 if info.is_estimate else subheap["allocated_by"].get(label, 0),
                estimated=info.is_estimate,
                working_set=working_set,
                made_in_a_frame=made,
                received_in_a_frame=received,
                later_allocations=later,
            )


def _peaks(info: AllocatorInfo, snapshot: Snapshot, stats: Stats, ticks: Ticks) -> PoolPeaks:
    return PoolPeaks(
        stats.peak_reserved,
        stats.waits,
        sum(subheap["cap_raises"] for subheap in snapshot["subheaps"]),
        tuple(sorted(map(info.name_of, leaks_in(snapshot, ticks)))),
        {name: held.peak_in_use for name, held in stats.holders.items()},
        {
            each["kind"].name: (each["peak_in_use"], each["peak_blocks"], each["largest_request"])
            for each in snapshot["subheaps"]
            if each["allocations"]
        },
    )
