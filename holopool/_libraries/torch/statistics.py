"""Counts PyTorch's device memory by operator, while PyTorch keeps its own allocator.

We read its statistics before and after an operator's `compute`. Operators that tick at the same
time therefore see one another's tensors, and a peak is an upper bound.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import wrapt

from holopool import _core
from holopool._supervisor.results import OperatorUse, ProcessResult
from holopool._supervisor.run import Run, Subscriber

# Reading the statistics takes a tenth of a millisecond, so after the first ticks few are measured.
_ALL_UNTIL, _THEN_EVERY = 32, 16


@dataclass
class _Totals:
    """Of one operator, over the ticks that were measured."""

    ticks: int = 0
    allocations: int = 0
    peak: int = 0


class TorchMeter(Subscriber):
    def __init__(self) -> None:
        self._totals: defaultdict[str, _Totals] = defaultdict(_Totals)
        self._has_no_statistics = False

    def install(self) -> None:
        """Asking Python takes the GIL, so a device's measurement does so only if it must."""
        wrapt.register_post_import_hook(
            lambda _: _core.set_unreported_caches(reserved_bytes_on), "torch"
        )

    def run_began(self, run: Run) -> None:
        if "torch" in sys.modules:  # it may have been loaded some other way
            _core.set_unreported_caches(reserved_bytes_on)

    def forked(self) -> None:
        self._totals.clear()

    def measured(self, operator: Any) -> Callable[..., object] | None:
        """What to call in place of an operator's `compute`. None if PyTorch is not in use."""
        if "torch" not in sys.modules:
            return None
        compute, ticks = operator.compute, 0

        def measuring_compute(*arguments: object) -> object:
            nonlocal ticks
            ticks += 1
            if ticks > _ALL_UNTIL and ticks % _THEN_EVERY:
                return compute(*arguments)
            before = _read()
            result = compute(*arguments)
            if before is None or (after := _read()) is None:
                self._has_no_statistics = True
            else:
                _add(self._totals[operator.name], before, after)
            return result

        return measuring_compute

    def add_results(self, result: ProcessResult) -> None:
        for name, totals in list(self._totals.items()):
            if totals.allocations:
                each = totals.allocations / totals.ticks
                use = OperatorUse(name, "PyTorch", True, "device", totals.peak, each, 0, False)
                result.unpooled.append(use)
        if self._has_no_statistics:
            result.notes.append(
                "PyTorch could not be measured, since its allocator keeps no statistics"
            )


def reserved_bytes_on(device: int) -> int:
    return _current_figure("reserved_bytes", device)


def idle_bytes_on(device: int) -> int:
    return reserved_bytes_on(device) - _current_figure("allocated_bytes", device)


def _current_figure(name: str, device: int) -> int:
    stats = (_read() if hasattr(sys.modules.get("torch"), "cuda") else None) or []
    return int(_figures(stats[device], name)["current"]) if device < len(stats) else 0


def _read() -> list[Any] | None:
    """By device. None for a pluggable allocator, such as RMM's, which keeps no statistics."""
    cuda = sys.modules["torch"].cuda
    if not hasattr(cuda, "memory_stats_as_nested_dict") or not cuda.is_initialized():
        return []  # it may still be in the middle of its import
    try:
        return [cuda.memory_stats_as_nested_dict(device) for device in range(cuda.device_count())]
    except RuntimeError:
        return None


def _add(totals: _Totals, before: list[Any], after: list[Any]) -> None:
    totals.ticks += 1
    peak = 0
    for device, stats in enumerate(after):
        earlier = before[device] if before else {}
        taken, taken_before = (_figures(each, "allocated_bytes") for each in (stats, earlier))
        counts, counts_before = (_figures(each, "allocation") for each in (stats, earlier))
        totals.allocations += max(0, counts["allocated"] - counts_before["allocated"])
        # Only the app may reset PyTorch's peak, so we can only bound the peak of this tick.
        in_all = taken["allocated"] - taken_before["allocated"]
        peak += max(0, min(in_all, taken["peak"] - taken_before["current"]))
    totals.peak = max(totals.peak, peak)


def _figures(stats: Any, name: str) -> Any:
    return stats.get(name, {}).get("all") or {"allocated": 0, "current": 0, "peak": 0}


torch_meter = TorchMeter()
