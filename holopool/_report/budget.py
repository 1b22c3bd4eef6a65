"""What `run --budget` says at the end: how full the budget was, and what lies outside it."""

import sys
from collections import Counter
from collections.abc import Iterator

from holopool._config.sizes import format_size
from holopool._report.tables import plain, print_table
from holopool._supervisor.results import Results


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
        pauses = ", ".join(f"{count:,} at {source}" for source, count in budget.pauses.items())
        no_pauses = "none can be: the graph has no source, has a cycle, or was not watched"
        rows = [
            ("budget", format_size(budget.stats.limit)),
            ("peak in use", format_size(budget.stats.peak_in_use)),
            ("peak reserved", format_size(budget.stats.peak_reserved)),
            ("waits", f"{budget.stats.waits:,}"),
            ("frames paused", pauses or no_pauses),
        ]
        title = "The budget" + (f" of process {pid}" if len(results.budgets) > 1 else "")
        print_table(title, None, rows, stderr=True)
    if results.budgets:
        print(plain(f"Outside the budget: {'; '.join(_outside(results))}."), file=sys.stderr)


def _outside(results: Results) -> Iterator[str]:
    counted = Counter({"PyTorch": 0})
    for use in (use for process in results.processes for use in process.unpooled):
        counted[use.source] += use.peak_in_use
    for library, peak in counted.items():
        yield library + (f" (up to {format_size(peak)})" if peak else "")
    yield "TensorRT, Vulkan and CUDA's contexts"
    if any(pool.library == "NumPy" for process in results.processes for pool in process.pools):
        yield "arrays made outside a tick, or by an allocator that the app sets itself"
    else:
        yield "CuPy and NumPy"
    if not all(budget.counts_host_memory for budget in results.budgets.values()):
        yield "host memory, whose pools keep their own sizes"
