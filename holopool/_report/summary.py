"""What `run` and `install` say at the end: the app's pools, and then memory by operator."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from holopool._config.sizes import format_size
from holopool._report.barriers import barriers_of
from holopool._report.budget import budget_as_json, print_budget
from holopool._report.findings import findings_of, print_findings
from holopool._report.operators import Use, uses_of
from holopool._report.results import PoolResult, ProcessResult, pools_of
from holopool._report.tables import plain, print_table
from holopool._stats import stats_of

_COLUMNS = ("Operator", "From", "Memory", "Peak", "Allocations a frame", "Waits")


def summary_as_json(results: Sequence[ProcessResult]) -> dict[str, object]:
    if not results:
        return {"pools": []}
    findings = findings_of(results)
    return {
        "complete": all(result.is_final for result in results),
        "pools": [_pool_as_json(each) for each in pools_of(results)],
        "operators": [asdict(use) for use in uses_of(results)],
        "other_device_memory": _not_ours(results),
        "budget": budget_as_json(results),
    } | ({} if findings is None else {"findings": [asdict(each) for each in findings]})


def print_summary(results: Sequence[ProcessResult], has_ended: bool = True) -> None:
    pools, uses = pools_of(results), uses_of(results)
    for pool in pools:
        if not pool.info.library:
            _print_pool(pool)
    if uses:
        rows = [_row(use) for use in uses] + [
            (
                "(not ours)",
                "TensorRT, Vulkan, contexts",
                f"device {device}",
                format_size(size),
                "",
                "",
            )
            for device, size in _not_ours(results).items()
        ]
        print_table("Memory by operator", _COLUMNS, rows, stderr=True)
    print_budget(results)
    if not pools:
        print("holopool: the app made no allocator, and no memory was served", file=sys.stderr)
    for note in (*_notes(uses, pools), *caveats(results, has_ended)):
        print(plain(note), file=sys.stderr)
    print_findings(results)


def caveats(results: Sequence[ProcessResult], has_ended: bool = True) -> Iterator[str]:
    for result in results:
        yield from (f"holopool: {problem}" for problem in result.problems)
        if any(use.has_no_statistics for use in result.torch.values()):
            yield "holopool: PyTorch could not be measured, since its allocator keeps no statistics"
        if has_ended and not result.is_final:
            yield f"holopool: process {result.pid} died; its figures may be a second old"


def _not_ours(results: Sequence[ProcessResult]) -> dict[int, int]:
    """Each process takes the others' memory for foreign, so the least is nearest."""
    devices = sorted({device for result in results for device in result.not_ours})
    return {
        device: min(result.not_ours[device] for result in results if device in result.not_ours)
        for device in devices
    }


def _pool_as_json(pool: PoolResult) -> dict[str, object]:
    info, snapshot = pool.info, pool.snapshot
    stats = stats_of(snapshot, None, info.name_of)
    holders = {name: asdict(held) for name, held in stats.holders.items()}
    names = {"name": info.name, "class": info.schema.name} | pool.identity.as_json(pool.label)
    place = {"backend": info.heap_config.backend, "library": info.library}
    figures = vars(stats) | {"holders": holders} | vars(barriers_of(info, snapshot))
    return names | place | {"process": pool.process.pid} | figures


def _print_pool(pool: PoolResult) -> None:
    info, snapshot = pool.info, pool.snapshot
    stats, barriers = stats_of(snapshot, None, info.name_of), barriers_of(info, snapshot)
    has_the_budget = all(each.has_the_budget for each in info.heap_config.subheaps)
    rows = [
        ("peak in use", format_size(stats.peak_in_use)),
        ("peak reserved", format_size(stats.peak_reserved)),
        ("cap", "the budget" if has_the_budget else format_size(stats.limit)),
        ("allocations", f"{stats.allocations:,}"),
        ("system calls", f"{stats.system_calls:,}"),
        ("waits", f"{stats.waits:,}"),
        ("failures", f"{stats.failures:,}"),
    ]
    if info.heap_config.cuda:
        rows += [
            ("fences", _with_causes(barriers.fences, barriers.fenced_for)),
            ("device waits", _with_causes(barriers.device_waits, barriers.device_waits_for)),
        ]
    title = f"{info.title} ({info.heap_config.backend} back end), {pool.identity.origin}"
    print_table(title, None, rows, stderr=True)


def _with_causes(count: int, causes: dict[str, int]) -> str:
    return f"{count:,}" + (f", for {', '.join(causes)}" if count and causes else "")


def _row(use: Use) -> tuple[str, ...]:
    each = use.allocations_per_frame
    return (
        use.operator,
        use.source if use.is_library else f"pool {use.source!r}",
        use.memory,
        format_size(use.peak_in_use) + ", growing" * use.growing,
        "" if each is None else f"{each:.3g}",
        f"{use.waits:,}",
    )


def _notes(uses: Sequence[Use], pools: Sequence[PoolResult]) -> Iterator[str]:
    for name in dict.fromkeys(use.operator for use in uses if use.growing):
        yield f"{name!r} was still growing at the end. Look for a leak, or arrays that get larger."
    for label, _, info, snapshot, _ in pools:
        title = info.title if info.library else f"{info.schema.name} {label!r}"
        yield from (f"{title}: {advice}" for advice in barriers_of(info, snapshot).advice)
