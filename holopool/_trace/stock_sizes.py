"""Gives tuned sizes as arguments of Holoscan's own classes, for an app that ships without holopool.

A tuned pool of ours waits when a run has more frames in flight than the measured one had. A stock
pool fails then. So where threads let queues fill, its sizes must also cover those queues.
"""

import json
import math

from holopool._config.schemas import BLOCK, RMM, SCHEMAS, STREAM_ORDERED, Settings, aligned, spelled
from holopool._config.sizes import MB, round_up_size
from holopool._supervisor.results import GraphEntry, PoolResult, ProcessResult
from holopool._trace.sizing import Sizing

_PREFIXES = {"device": "device_memory", "pinned": "host_memory"}


def stock_arguments(sizing: Sizing, pool: PoolResult, process: ProcessResult) -> Settings:
    """Empty if the pool has no sizes to give, or no stock class."""
    schema, tuned = SCHEMAS[sizing.identity.class_name], sizing.parameters
    if not tuned or schema not in (BLOCK, RMM, STREAM_ORDERED):
        return {}
    queued = [
        (use, _most_in_flight(use.operator, process))
        for use in pool.operators
        if use.allocations_per_frame and use.operator in _with_queues_that_fill(process)
    ]
    if schema is BLOCK:
        blocks = sum(math.ceil(round(it.allocations_per_frame or 0, 1)) * n for it, n in queued)
        return {"block_size": tuned["block_size"], "num_blocks": max(tuned["num_blocks"], blocks)}
    if pool.backend != "cuda":  # these classes need a GPU, so sizes from the host say nothing
        return {}
    arguments: Settings = {}
    for memory in pool.stats_by_memory.keys() & _PREFIXES.keys():
        if most := tuned.get(f"{_PREFIXES[memory]}_max_size"):
            in_queues = sum(
                aligned(use.allocated // process.ticks[use.operator]) * frames
                for use, frames in queued
                if use.memory == memory
            )
            # Whole megabytes, since the stock classes want a multiple of their alignment.
            size = math.ceil(round_up_size(max(most, in_queues)) / MB) * MB
            arguments |= {f"{_PREFIXES[memory]}_{end}_size": size for end in ("initial", "max")}
    return dict(sorted(spelled(arguments).items()))


def _with_queues_that_fill(process: ProcessResult) -> dict[str, GraphEntry]:
    return {name: it for name, it in process.graph.items() if it.is_threaded and it.queue_room}


def _most_in_flight(maker: str, process: ProcessResult) -> int:
    """How many of its frames can be live. A receiver that makes none must be passing them on."""
    uses = (use for pool in process.pools if not pool.is_cuda_itself for use in pool.operators)
    makers = {use.operator for use in uses if (use.allocations_per_frame or 0) >= 0.5}
    frames, level, seen = 1, {maker}, {maker}
    queued = _with_queues_that_fill(process)
    while level := level & queued.keys():
        frames += 1 + max(queued[it].queue_room for it in level)  # with the one that is being read
        level = {it for sender in level for it in queued[sender].receivers} - makers - seen
        seen |= level
    return frames


def as_cpp(arguments: Settings) -> str:
    def value(each: object) -> str:
        return (
            f"uint64_t{{{each}}}" if isinstance(each, int) else f"std::string({json.dumps(each)})"
        )

    return ", ".join(f'Arg("{key}", {value(each)})' for key, each in arguments.items())
