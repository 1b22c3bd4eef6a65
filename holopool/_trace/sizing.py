"""Turns what an uncapped run needed into the config that it should have."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import yaml

from holopool._config.heap_config import HeapConfig
from holopool._config.schemas import BLOCK, Settings, spelled
from holopool._config.sizes import MB, format_size, round_up_size
from holopool._memory.info import AllocatorInfo
from holopool._stats import Snapshot, stats_of

DEFAULT_HEADROOM = 0.2
YAML_HEADER = "# Sizes from holopool. Paste each section over the one of its name.\n"
_NOT_FOR_STOCK = "# The app must import holopool's allocators, or be started with `holopool run`.\n"
_REUSES_TO_SETTLE = 10
_LAST_PART = 0.8


@dataclass(frozen=True)
class Sizing:
    name: str
    class_name: str
    section: tuple[str, ...]
    configured: int | None
    peak_in_use: int
    peak_reserved: int
    suggested: int | None
    parameters: Settings  # the sizes to set, in bytes
    unchanged: Settings  # the rest of the section, as it was written
    notes: tuple[str, ...]

    def values(self) -> Settings:
        return self.unchanged | spelled(self.parameters)

    def as_json(self) -> dict[str, object]:
        fields = ("name", "section", "configured", "peak_in_use", "peak_reserved", "suggested")
        extra = {"class": self.class_name, "parameters": self.values(), "notes": self.notes}
        return {field: getattr(self, field) for field in fields} | extra


def without_caps(config: HeapConfig) -> HeapConfig:
    pools = [
        replace(pool, initial=0, limit=None, block_size=0, fixed=False) for pool in config.pools
    ]
    return replace(config, pools=tuple(pools), limit=None)


def size(
    info: AllocatorInfo,
    configured: HeapConfig,
    snapshot: Snapshot,
    headroom: float,
    path: Any = None,
) -> Sizing:
    """`snapshot` is from a run `without_caps`, and `path` names a traced section."""
    stats, section = stats_of(snapshot, None, info.name_of), info.section()
    parameters = _parameters(info, configured, snapshot, 1 + headroom) if stats.allocations else {}
    suggested = configured.cap
    if parameters:
        settings = info.schema.complete(info.given | parameters)
        suggested = info.schema.heap_config(settings, cuda=configured.cuda).cap
        parameters["on_exhausted"] = "wait"  # another run may have more frames in flight
    path = section.path if section else path
    notes = list(_notes(info, snapshot, suggested))
    if parameters and not path:
        notes.append(
            "No one section of the config file is its own: put these values where it is set."
        )
    if section and (overridden := parameters.keys() & info.keys_set_in_code()):
        notes.append(f"The code sets {', '.join(sorted(overridden))}: change that there too.")
    return Sizing(
        info.name,
        info.schema.name,
        path or (info.name,),
        configured.cap,
        stats.peak_in_use,
        stats.peak_reserved,
        suggested,
        parameters,
        section.values() if section else {},
        tuple(notes),
    )


def _parameters(
    info: AllocatorInfo, configured: HeapConfig, snapshot: Snapshot, scale: float
) -> Settings:
    if info.schema is BLOCK:
        (pool,) = snapshot["pools"]
        count = math.ceil(pool["peak_blocks"] * scale)
        return {"block_size": pool["largest_request"], "num_blocks": count}

    needed = {
        pool.keys: round_up_size(figures["peak_reserved"] * scale)
        for pool, figures in zip(configured.pools, snapshot["pools"], strict=True)
    }
    parameters: Settings = {}
    for prefix in info.schema.sized:
        initial_key, max_key = f"{prefix}_initial_size", f"{prefix}_max_size"
        if needed.get(prefix):
            direct = info.settings.get("strategy") == "direct"
            parameters |= {initial_key: 0 if direct else needed[prefix], max_key: needed[prefix]}
        elif info.settings[initial_key] and (configured.cuda or prefix == "host_memory"):
            parameters[initial_key] = 0
    if configured.limit is not None:
        after = info.settings | parameters
        initial = sum(after[f"{prefix}_initial_size"] for prefix in info.schema.sized)
        parameters["max_memory"] = max(initial, sum(needed.values()))
    return parameters


def _notes(info: AllocatorInfo, snapshot: Snapshot, suggested: int | None) -> Iterable[str]:
    used = [pool for pool in snapshot["pools"] if pool["allocations"]]
    if not used:
        yield "Nothing was allocated from it."
        return
    if any(pool["allocations_at_peak"] > _LAST_PART * pool["allocations"] for pool in used):
        yield "It was still growing near the end of the run: run for longer, or look for a leak."
    if any(pool["allocations"] < _REUSES_TO_SETTLE * pool["peak_blocks"] for pool in used):
        yield "The run was too short to show a steady state: run for longer."
    if suggested is None:
        yield "It has no cap, so there is nothing to set."
    elif info.schema is BLOCK and suggested > 2 * snapshot["peak_reserved"] + MB:
        needed = format_size(snapshot["peak_reserved"])
        yield f"Its requests differ in size. An RMMAllocator would need only {needed}."
    if not info.heap_config.cuda and info.schema is not BLOCK:
        yield "This was the host back end. With a GPU more memory is pending, so measure there too."


def as_yaml(sizings: Iterable[Sizing]) -> str:
    """Allocators that read one section get the largest of their sizes."""
    merged: dict[tuple[str, ...], Sizing] = {}
    for sizing in filter(lambda each: each.parameters, sizings):
        path = sizing.section
        if path in merged and merged[path].class_name != sizing.class_name:
            path = (*path[:-1], f"{path[-1]} ({sizing.class_name})")
        earlier = merged.get(path, sizing).parameters
        largest = {
            key: max(value, (sizing.parameters | earlier)[key])
            for key, value in sizing.parameters.items()
        }
        merged[path] = replace(sizing, parameters=earlier | largest)

    tree: dict[str, Any] = {}
    for path, sizing in merged.items():
        node = tree
        for key in path:
            node = node.setdefault(key, {})
        node.update(sizing.values())
    return YAML_HEADER + (_NOT_FOR_STOCK + yaml.safe_dump(tree, sort_keys=False) if tree else "")
