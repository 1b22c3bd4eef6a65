"""What `run --budget` says at the end: how full the budget was, and what lies outside it."""

import sys
from collections.abc import Iterator, Sequence

from holopool._config.sizes import format_size
from holopool._report.results import ProcessResult
from holopool._report.tables import plain, print_table


def budget_as_json(results: Sequence[ProcessResult]) -> dict[str, object] | None:
    """The peaks are those of the fullest process."""
    uses = [result.budget for result in results if result.budget]
    if not uses:
        return None
    return {
        "limit": uses[0].stats.limit,
        "peak_in_use": max(use.stats.peak_in_use for use in uses),
        "peak_reserved": max(use.stats.peak_reserved for use in uses),
        "counts_host_memory": uses[0].counts_host_memory,
        "pauses": {source: count for use in uses for source, count in use.pauses.items()},
        "outside": list(_outside(results)),
    }


def print_budget(results: Sequence[ProcessResult]) -> None:
    uses = [(result.pid, result.budget) for result in results if result.budget]
    for pid, use in uses:
        pauses = ", ".join(f"{count:,} at {source}" for source, count in use.pauses.items())
        rows = [
            ("budget", format_size(use.stats.limit)),
            ("peak in use", format_size(use.stats.peak_in_use)),
            ("peak reserved", format_size(use.stats.peak_reserved)),
            ("waits", f"{use.stats.waits:,}"),
            ("frames paused", pauses or "none can be: no source, a cycle, or unwatched operators"),
        ]
        title = "The budget" + (f" of process {pid}" if len(uses) > 1 else "")
        print_table(title, None, rows, stderr=True)
    if uses:
        print(plain(f"Outside the budget: {'; '.join(_outside(results))}."), file=sys.stderr)


def lost_frames_unseen(results: Sequence[ProcessResult]) -> bool:
    """A C++ operator, such as the replayer, may log a refusal and go on without the frame."""
    return any(
        pool["failures"]
        for result in results
        for info, snapshot in result.pools
        for pool in snapshot["subheaps"]
        if result.budget and info.library == "C++"
    )


def _outside(results: Sequence[ProcessResult]) -> Iterator[str]:
    torch = sum(use.peak for result in results for use in result.torch.values())
    yield "PyTorch" + (f" (up to {format_size(torch)})" if torch else "")
    yield "TensorRT, Vulkan and CUDA's contexts"
    if any(info.library == "NumPy" for result in results for info, _ in result.pools):
        yield "arrays made outside a tick, or by an allocator that the app sets itself"
    else:
        yield "CuPy and NumPy"
    if any(result.budget and not result.budget.counts_host_memory for result in results):
        yield "host memory, whose pools keep their own sizes"
