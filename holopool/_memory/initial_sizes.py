"""Advice for pools whose initial sizes are more than the device has, alone or together."""

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.heap_config import SubheapConfig
from holopool._config.sizes import format_size, quoted_size
from holopool._core import Cause, Kind
from holopool._snapshot import Shortage
from holopool._stats import stats_of
from holopool._supervisor.supervisor import supervisor

HEADROOM = 1.25


def lowered_to(size: float, subheap: SubheapConfig) -> dict[str, object]:
    if subheap.block_size:
        return {"num_blocks": max(1, int(size // subheap.block_size))}
    return {f"{subheap.keys}_{'max' if subheap.fixed else 'initial'}_size": quoted_size(size)}


def explain_initial_sizes(
    failed: AllocatorInfo, failure: Shortage
) -> tuple[dict[str, object], list[str]] | None:
    """If other pools share the blame: the change for this one, and lines that list them all."""
    own = failed.heap_config.subheap(failure["kind"])
    if failure["cause"] != Cause.device or not own or failure["size"] != own.initial:
        return None
    pools, room = [], failure["device_available"]
    for other in supervisor.pools:
        info = other.info
        if not isinstance(other.heap, _core.Heap):
            continue
        if info is not failed and (info.has_ended or other.heap.closed or not other.is_alive()):
            continue
        for subheap in info.heap_config.subheaps:
            if subheap.initial and _place_of(info, subheap) == _place_of(failed, own):
                pools.append((info, subheap))
                room += min(subheap.initial, stats_of(other.heap.snapshot(), subheap.kind).reserved)
    if len(pools) < 2:
        return None

    total = sum(subheap.initial for _, subheap in pools)
    # A device can refuse less than it says is free, as when that is not in one piece.
    scale = (room / total if room < total else 1 / 2) / HEADROOM
    lines = [
        f"{len(pools)} pools start with {format_size(total)} in all, and there is room for "
        f"{format_size(room)}. To fix it, let `holopool tune` size them, or lower each:"
    ]
    for info, subheap in pools:
        ((key, value),) = lowered_to(subheap.initial * scale, subheap).items()
        lines.append(
            f"  {info.full_title}, {format_size(subheap.initial)}: "
            f"write `{key}: {value}`{info.where_to_write(key)}."
        )
    return lowered_to(own.initial * scale, own), lines


def _place_of(info: AllocatorInfo, subheap: SubheapConfig) -> int | None:
    """A device, or None for the system."""
    return info.heap_config.device or 0 if subheap.kind in (Kind.device, Kind.managed) else None
