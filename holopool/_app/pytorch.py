"""PyTorch keeps its own allocator. What an operator takes from it is read from its statistics."""

import sys
from collections.abc import Callable
from typing import Any

from holopool._report.results import TorchUse

# Reading the statistics takes a tenth of a millisecond, so after the first ticks few are measured.
_ALL_UNTIL, _THEN_EVERY = 32, 16


def measured(
    compute: Callable[..., object], use_of: Callable[[], TorchUse]
) -> Callable[..., object]:
    """Operators that tick at the same time see one another's tensors."""
    ticks = 0

    def measuring_compute(*arguments: object) -> object:
        nonlocal ticks
        ticks += 1
        if ticks > _ALL_UNTIL and ticks % _THEN_EVERY:
            return compute(*arguments)
        before = _read()
        result = compute(*arguments)
        if before is None or (after := _read()) is None:
            use_of().has_no_statistics = True
        else:
            _add(use_of(), before, after)
        return result

    return measuring_compute


def _read() -> list[Any] | None:
    """None if the app gave PyTorch a pluggable allocator, such as RMM's, which keeps no figures."""
    cuda = sys.modules["torch"].cuda
    if not cuda.is_initialized():
        return []
    try:
        return [cuda.memory_stats_as_nested_dict(device) for device in range(cuda.device_count())]
    except RuntimeError:
        return None


def _add(use: TorchUse, before: list[Any], after: list[Any]) -> None:
    use.ticks += 1
    peak = 0
    for device, stats in enumerate(after):
        earlier = before[device] if before else {}
        taken, taken_before = (_figures(each, "allocated_bytes") for each in (stats, earlier))
        counts, counts_before = (_figures(each, "allocation") for each in (stats, earlier))
        use.allocations += max(0, counts["allocated"] - counts_before["allocated"])
        # Its peak is the app's to reset, and so a tick's own can only be bounded.
        in_all = taken["allocated"] - taken_before["allocated"]
        peak += max(0, min(in_all, taken["peak"] - taken_before["current"]))
    use.peak = max(use.peak, peak)


def reserved_by_device() -> dict[int, int]:
    stats = _read() if hasattr(sys.modules.get("torch"), "cuda") else []
    reserved = (_figures(each, "reserved_bytes")["current"] for each in stats or ())
    return {device: size for device, size in enumerate(reserved) if size}


def _figures(stats: Any, name: str) -> Any:
    return stats.get(name, {}).get("all") or {"allocated": 0, "current": 0, "peak": 0}
