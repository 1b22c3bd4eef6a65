"""Counts PyTorch's device memory by operator, while PyTorch keeps its own allocator.

We read its statistics before and after an operator's `compute`. Operators that tick at the same
time therefore see one another's tensors, and a peak is an upper bound.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import wrapt

from holopool import _core
from holopool._config.sizes import format_size
from holopool._supervisor.growth import Series
from holopool._supervisor.results import Finding, OperatorUse, ProcessResult
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.supervisor import supervisor

# Reading the statistics takes a tenth of a millisecond, so after the first ticks few are measured,
# unless `--fail-on` needs them all.
_ALL_UNTIL, _THEN_EVERY = 32, 16


@dataclass
class _Totals:
    """Of one operator, over the ticks that were measured."""

    ticks: int = 0
    allocations: int = 0
    peak: int = 0
    left_behind: int = 0  # the bytes that its ticks allocated, less those that they freed
    in_use: Series = field(default_factory=Series)  # by the whole process, before each tick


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
            if ticks > _ALL_UNTIL and ticks % _THEN_EVERY and not supervisor.options.fail_on:
                return compute(*arguments)
            before = _read()
            try:
                return compute(*arguments)
            finally:
                if before is None or (after := _read()) is None:
                    self._has_no_statistics = True
                else:
                    _add(self._totals[operator.name], before, after)

        return measuring_compute

    def add_results(self, result: ProcessResult) -> None:
        for name, totals in list(self._totals.items()):
            if totals.allocations:
                each = totals.allocations / totals.ticks
                use = OperatorUse(name, "PyTorch", True, "device", totals.peak, each, 0, False)
                later = round(each * max(0, result.ticks.get(name, 0) - 1))
                result.unpooled.append(
                    replace(use, made_in_a_frame=totals.peak, later_allocations=later)
                )
        result.leaks += self._leaks(result)
        if self._has_no_statistics:
            said = result.coverage_gaps if supervisor.options.fail_on else result.notes
            said.append("PyTorch could not be measured, since its allocator keeps no statistics")

    def _leaks(self, result: ProcessResult) -> list[Finding]:
        """We cannot see who holds a tensor, so it is laid at the one that leaves most behind."""
        everyone = dict(self._totals)
        name = max(everyone, key=lambda it: everyone[it].left_behind, default=None)
        if name is None or not (in_use := everyone[name].in_use).is_a_leak():
            return []
        frame = result.ticks.get(name)
        message = (
            f"{name!r}, or an operator that it sends to, held more and more of PyTorch's tensors, "
            f"up to {format_size(in_use.latest)} in frame {frame or 0:,}. Let go of what is not "
            "needed."
        )
        return [
            Finding(
                "leak", "warning", name, in_use.rises, message, frame, None, None, None, None, None
            )
        ]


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
    peak = in_use = 0
    for device, stats in enumerate(after):
        earlier = before[device] if before else {}
        taken, taken_before = (_figures(each, "allocated_bytes") for each in (stats, earlier))
        counts, counts_before = (_figures(each, "allocation") for each in (stats, earlier))
        totals.allocations += max(0, counts["allocated"] - counts_before["allocated"])
        # Only the app may reset PyTorch's peak, so we can only bound the peak of this tick.
        in_all = taken["allocated"] - taken_before["allocated"]
        peak += max(0, min(in_all, taken["peak"] - taken_before["current"]))
        in_use += taken_before["current"]
        totals.left_behind += taken["current"] - taken_before["current"]
        _note_incidents(earlier, stats)
    totals.peak = max(totals.peak, peak)
    totals.in_use.add(in_use)


def _note_incidents(before: Any, after: Any) -> None:
    reserved = [_figures(each, "reserved_bytes").get("allocated", 0) for each in (before, after)]
    _core.note_memory_taken(max(0, reserved[1] - reserved[0]), _core.Kind.device)
    if after.get("num_ooms", 0) > before.get("num_ooms", 0):
        _core.note_failure(_core.Kind.device)


def _figures(stats: Any, name: str) -> Any:
    return stats.get(name, {}).get("all") or {"allocated": 0, "current": 0, "peak": 0}


torch_meter = TorchMeter()
