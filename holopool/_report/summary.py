"""What `run` and `install` say at the end, in one screen. `--json` has the whole detail."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from holopool._config.sizes import format_size
from holopool._report.advice import advice_for_a_run, barrier_advice_for
from holopool._report.budget import budget_as_json, print_budget
from holopool._report.checks import faults_by_check
from holopool._report.tables import plain, print_table, with_the_rest_left_out
from holopool._report.usage import print_usage, usage_as_json
from holopool._report.verdict import Verdict
from holopool._supervisor.options import Options
from holopool._supervisor.results import PoolResult, Results

FORMAT_VERSION = 1
_POOL_COLUMNS = ("Pool", "Origin", "Asked for", "In use", "Reserved", "Cap", "Trouble")
_MOST_POOL_ROWS = 5


def summary_as_json(results: Results, options: Options, verdict: Verdict) -> dict[str, object]:
    """Users store this, so a change that an earlier reader would get wrong needs a new version."""
    findings, last = results.findings, dict[str, object]()
    if options.sanitize or findings is not None:
        last["findings"] = [asdict(each) for each in findings or ()]
    if verdict.messages:
        last["messages"] = verdict.messages
    if not results.processes:
        return {"pools": []} | ({} if verdict.is_complete else {"complete": False}) | last
    processes, totals = results.processes, results.totals
    frames = sum((Counter(process.ticks) for process in processes), Counter[str]())
    faults = faults_by_check(results, options)
    return {
        "format_version": FORMAT_VERSION,
        "complete": verdict.is_complete and all(process.is_final for process in processes),
        "has_a_failed_run": any(process.has_a_failed_run for process in processes),
        "setup": {
            "device": next((each.device for each in processes if each.device), None),
            "budget": bool(options.budget),
            "sanitize": options.sanitize,
            "libraries": options.libraries,
            "watch": all(process.is_watch_on for process in processes),
        },
        **usage_as_json(totals, results.operators),
        "peak_by_memory": results.peak_by_memory,
        "graph": {
            name: asdict(entry) | {"frames": frames[name], "kept_by": process.kept_by.get(name)}
            for process in processes
            for name, entry in process.graph.items()
        },
        "pools": [_pool_as_json(pool) for pool in results.pools if not pool.is_cuda_itself],
        "other_device_memory": {it.device: it.rest for it in totals if it.device is not None},
        "budget": budget_as_json(results),
        "checks": {check: [asdict(it) for it in faults[check]] for check in faults},
    } | last


def print_summary(results: Results, is_complete: bool, arguments: str) -> None:
    """`arguments` is what `python` would be given, for advice that names a command."""
    if results.pools or any(process.runs for process in results.processes):
        print_usage(results.totals, results.operators, stderr=True)
    elif is_complete and not any(process.config_error for process in results.processes):
        print("holopool: the app made no allocator, and no memory was served", file=sys.stderr)
    _print_pools([pool for pool in results.pools if not pool.library])
    print_budget(results)
    for advice in advice_for_a_run(results, arguments):
        print(plain(advice), file=sys.stderr)
    _print_findings(results, is_complete)


def _pool_as_json(pool: PoolResult) -> dict[str, object]:
    names = {"name": pool.identity.name, "class": pool.identity.class_name}
    place = {"backend": pool.backend, "library": pool.library, "process": pool.process}
    barriers = {key: value for key, value in asdict(pool.barriers).items() if key != "causes"}
    figures = asdict(pool.stats) | {"peak_requested": pool.peak_requested} | barriers
    advice = {"advice": barrier_advice_for(pool)}
    return names | pool.shown_as.as_json(pool.display_name) | place | figures | advice


def _print_pools(pools: Sequence[PoolResult]) -> None:
    used = [pool for pool in pools if pool.was_used]
    shown, footer = with_the_rest_left_out(
        used,
        _MOST_POOL_ROWS,
        lambda pool: (pool.stats.failures, pool.stats.waits, pool.stats.peak_reserved),
        "pools",
    )
    if shown:
        backends = " and ".join(sorted({pool.backend for pool in used}))
        title = f"The app's pools, at their peaks ({backends} back end)"
        print_table(title, _POOL_COLUMNS, map(_pool_row, shown), footer=footer, stderr=True)
    if unused := len(pools) - len(used):
        reserved = sum(pool.stats.peak_reserved for pool in pools if not pool.was_used)
        pools_were = "1 pool was" if unused == 1 else f"{unused:,} pools were"
        took = f", and took {format_size(reserved)}" if reserved else ""
        print(f"{pools_were} never used{took}. `--json` says which.", file=sys.stderr)


def _pool_row(pool: PoolResult) -> tuple[str, ...]:
    stats, barriers = pool.stats, pool.barriers
    trouble = {
        "failure": stats.failures,
        "wait": stats.waits,
        "fence": barriers.fences,
        "device wait": barriers.device_waits,
    }
    return (
        pool.title,
        pool.shown_as.origin,
        format_size(pool.peak_requested),
        format_size(stats.peak_in_use),
        format_size(stats.peak_reserved),
        "the budget" if pool.has_the_budget else format_size(stats.limit),
        ", ".join(f"{n:,} {noun}{'s' * (n > 1)}" for noun, n in trouble.items() if n),
    )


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
