"""What `run --budget` says at the end: how full the budget was, and what lies outside it."""

import sys
from collections import Counter
from collections.abc import Iterator

from holopool._config.sizes import format_size
from holopool._report.advice import listed
from holopool._report.tables import plain
from holopool._supervisor.results import PoolResult, Results

_DIRECT, _PINNED = "TensorRT, and all else that comes straight from CUDA", "CuPy's pinned memory"


def budget_as_json(results: Results) -> dict[str, object] | None:
    """The peaks are those of the fullest process."""
    if not (budgets := list(results.budgets.values())):
        return None
    return {
        "limit": budgets[0].stats.limit,
        "peak_in_use": max(each.stats.peak_in_use for each in budgets),
        "peak_reserved": max(each.stats.peak_reserved for each in budgets),
        "counts_host_memory": budgets[0].counts_host_memory,
        "pauses": {source: count for each in budgets for source, count in each.pauses.items()},
        "outside": list(_outside(results)),
    }


def print_budget(results: Results) -> None:
    for pid, budget in results.budgets.items():
        stats, of_whom = budget.stats, f" of process {pid}" if len(results.budgets) > 1 else ""
        by_count = sorted(budget.pauses.items(), key=lambda pair: -pair[1])
        pauses = listed(f"{count:,} at {source}" for source, count in by_count)
        no_pauses = "No source can be paused: the graph has none, has a cycle, or was not watched"
        line = (
            f"The budget{of_whom} is {format_size(stats.limit)}: peak in use "
            f"{format_size(stats.peak_in_use)}, peak reserved {format_size(stats.peak_reserved)}, "
            f"waits {stats.waits:,}. {f'Frames paused: {pauses}' if pauses else no_pauses}."
        )
        print(plain(line), file=sys.stderr)
    if results.budgets:
        print(plain(f"Outside the budget: {'; '.join(_outside(results))}."), file=sys.stderr)


def _outside(results: Results) -> Iterator[str]:
    counted = Counter(dict.fromkeys(("PyTorch", _DIRECT, _PINNED), 0))
    for process in results.processes:
        for use in process.unpooled:
            counted[use.source] += use.peak_in_use
        for pool in process.pools:
            if pool.is_outside_budget:
                counted[_what_is_in(pool)] += max(pool.stats.peak_in_use, pool.stats.peak_reserved)
    for name, peak in counted.items():
        if peak or name in ("PyTorch", _DIRECT, _PINNED):
            yield name + (f" (up to {format_size(peak)})" if peak else "")
    yield "Vulkan and CUDA's contexts"
    if any(pool.library == "NumPy" for process in results.processes for pool in process.pools):
        yield "arrays made outside a tick, or by an allocator that the app sets itself"
    else:
        yield "CuPy and NumPy"
    if not all(budget.counts_host_memory for budget in results.budgets.values()):
        yield "host memory, whose pools keep their own sizes"


def _what_is_in(pool: PoolResult) -> str:
    if pool.is_cuda_itself:
        return _DIRECT
    if pool.stats_by_memory.keys() == {"pinned"}:
        return _PINNED
    return f"what {pool.library}'s own allocator took"
