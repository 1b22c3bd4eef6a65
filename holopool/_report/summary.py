"""What `run` and `install` say at the end: the app's pools, memory by operator, and findings."""

import sys
from collections.abc import Iterator
from dataclasses import asdict

from holopool._config.sizes import format_size
from holopool._report.budget import budget_as_json, print_budget
from holopool._report.tables import plain, print_table
from holopool._supervisor.results import OperatorUse, PoolResult, Results

_COLUMNS = ("Operator", "From", "Memory", "Peak", "Allocations a frame", "Waits")


def summary_as_json(results: Results, is_complete: bool) -> dict[str, object]:
    if not results.processes:
        return {"pools": []} | ({} if is_complete else {"complete": False})
    findings = results.findings
    return {
        "complete": is_complete and all(process.is_final for process in results.processes),
        "pools": [_pool_as_json(pool) for pool in results.pools],
        "operators": [asdict(use) for use in results.operators],
        "other_device_memory": results.other_device_memory,
        "budget": budget_as_json(results),
    } | ({} if findings is None else {"findings": [asdict(each) for each in findings]})


def print_summary(results: Results, is_complete: bool) -> None:
    for pool in results.pools:
        if not pool.library:
            _print_pool(pool)
    if rows := [_row(use) for use in results.operators]:
        for device, size in results.other_device_memory.items():
            source = "TensorRT, Vulkan, contexts"
            rows.append(("(not ours)", source, f"device {device}", format_size(size), "", ""))
        print_table("Memory by operator", _COLUMNS, rows, stderr=True)
    print_budget(results)
    if not results.pools and is_complete:
        print("holopool: the app made no allocator, and no memory was served", file=sys.stderr)
    for advice in _advice(results):
        print(plain(advice), file=sys.stderr)
    _print_findings(results, is_complete)


def _pool_as_json(pool: PoolResult) -> dict[str, object]:
    names = {"name": pool.identity.name, "class": pool.identity.class_name}
    place = {"backend": pool.backend, "library": pool.library, "process": pool.process}
    figures = asdict(pool.stats) | asdict(pool.barriers)
    return names | pool.shown_as.as_json(pool.display_name) | place | figures


def _print_pool(pool: PoolResult) -> None:
    stats, barriers = pool.stats, pool.barriers
    rows = [
        ("peak in use", format_size(stats.peak_in_use)),
        ("peak reserved", format_size(stats.peak_reserved)),
        ("cap", "the budget" if pool.has_the_budget else format_size(stats.limit)),
        ("allocations", f"{stats.allocations:,}"),
        ("system calls", f"{stats.system_calls:,}"),
        ("waits", f"{stats.waits:,}"),
        ("failures", f"{stats.failures:,}"),
    ]
    if pool.backend == "cuda":
        rows += [
            ("fences", _with_causes(barriers.fences, barriers.fenced_for)),
            ("device waits", _with_causes(barriers.device_waits, barriers.device_waits_for)),
        ]
    name = f"{pool.identity.class_name} {pool.identity.name!r}"
    print_table(
        f"{name} ({pool.backend} back end), {pool.shown_as.origin}", None, rows, stderr=True
    )


def _with_causes(count: int, causes: dict[str, int]) -> str:
    return f"{count:,}" + (f", for {', '.join(causes)}" if count and causes else "")


def _row(use: OperatorUse) -> tuple[str, ...]:
    each = use.allocations_per_frame
    return (
        use.operator,
        use.source if use.is_library else f"pool {use.source!r}",
        use.memory,
        format_size(use.peak_in_use) + ", growing" * use.growing,
        "" if each is None else f"{each:.3g}",
        f"{use.waits:,}",
    )


def _advice(results: Results) -> Iterator[str]:
    for name in dict.fromkeys(use.operator for use in results.operators if use.growing):
        yield f"{name!r} was still growing at the end. Look for a leak, or arrays that get larger."
    for pool in results.pools:
        yield from (f"{pool.title}: {advice}" for advice in pool.barriers.advice)


def _print_findings(results: Results, is_complete: bool) -> None:
    """Each was logged in full when it was first found."""
    if findings := results.findings:
        rows = [
            (it.kind, it.severity, it.operator, f"{it.count:,}", it.maker or "", it.line or "")
            for it in findings
        ]
        columns = ("Kind", "Severity", "Operator", "Count", "Made by", "At")
        print_table("The sanitizer's findings", columns, rows, stderr=True)
    elif findings is not None and is_complete:
        is_growing = any(use.growing for use in results.operators)
        more = ". A longer run will tell whether that growth is a leak" if is_growing else ""
        scope = "" if all(it.is_watch_on for it in results.processes) else " in what it checked"
        print(f"holopool: the sanitizer found nothing{scope}{more}", file=sys.stderr)
