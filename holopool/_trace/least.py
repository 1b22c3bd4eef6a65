"""Finds the smallest sizes at which a traced run neither fails nor slows, and adds headroom."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.heap_config import SubheapConfig
from holopool._config.schemas import Settings, aligned
from holopool._config.sizes import round_up_size
from holopool._trace.abridged import abridged
from holopool._trace.needs import Need, need_of
from holopool._trace.reader import Trace, TracedHeap
from holopool._trace.replay import Replay, least_that, under_a_budget


@dataclass(frozen=True)
class Sizes:
    """In bytes, over the kinds of memory that were used."""

    least: int
    advised: int
    was_too_small: bool  # its cap, in the traced run
    parameters: Settings
    is_least_an_estimate: bool = False


def block_sizes(trace: Trace, heap: TracedHeap, need: Need, scale: float) -> Sizes:
    size, count = heap.given["block_size"], heap.given["num_blocks"]
    least_size = max([need.largest_request, *filter(None, heap.condition_sizes)])
    least_count = max(need.blocks, len(heap.condition_sizes))
    advised_size = round_up_size(least_size * scale) if need.sizes_vary else least_size
    advised_count = math.ceil(round(least_count * scale, 6))
    too_few = need.live_blocks > count or (
        _was_raised_for_a_condition(trace, heap) and least_count > count
    )
    if least_size <= size:
        advised_size = min(advised_size, size)
    if not too_few:
        least_count, advised_count = min(least_count, count), min(advised_count, count)
    return Sizes(
        aligned(least_size) * least_count,
        aligned(advised_size) * advised_count,
        too_few or least_size > size,
        {"block_size": advised_size, "num_blocks": advised_count},
    )


def capped_sizes(trace: Trace, heap: TracedHeap, need: Need, scale: float) -> Sizes:
    """For the classes that have an initial and a max size for each kind of memory."""
    if short := abridged(trace):
        sizes = _capped_sizes(short, heap, need, scale)
        advised = trace.info(heap, heap.schema.overlay(heap.given, sizes.parameters))
        if not sizes.was_too_small and Replay(trace, {heap.number: advised}, True).fits:
            return replace(sizes, is_least_an_estimate=True)
    return _capped_sizes(trace, heap, need, scale)


def _capped_sizes(trace: Trace, heap: TracedHeap, need: Need, scale: float) -> Sizes:
    info, used = trace.info(heap), trace.kinds_used[heap.number]
    config, parameters, kinds = info.heap_config, {}, []
    for prefix in heap.schema.sized:
        if info.settings[f"{prefix}_initial_size"] and (config.cuda or prefix == "host_memory"):
            parameters[f"{prefix}_initial_size"] = 0
    for pool in (pool for pool in config.subheaps if pool.kind in used):
        own = need if len(used) == 1 else need_of(trace, [heap.number], [pool.kind])
        kinds.append(sizes := _kind_sizes(trace, heap, pool, own, scale))
        parameters |= sizes.parameters
    least, advised = sum(each.least for each in kinds), sum(each.advised for each in kinds)
    was_too_small = any(each.was_too_small for each in kinds)
    if config.limit is None:
        return Sizes(least, advised, was_too_small, parameters)

    def fits(limit: int, as_advised: bool = True) -> bool:
        changes = {key: size for key, size in parameters.items() if key.endswith("max_size")}
        given = heap.schema.overlay(heap.given, changes | {"max_memory": limit})
        tried = trace.info(heap, given) if as_advised else info
        return Replay(trace, {heap.number: tried}, stops_at_failure=True).fits

    was_too_small = _was_raised_for_a_condition(trace, heap) or not fits(
        config.limit, as_advised=False
    )
    if (
        advised > config.limit and not was_too_small
    ):  # the kinds peak at different times, or lack headroom
        if least > config.limit:
            least = min(config.limit, least_that(fits, need.bytes))
        kept = {key: min(size, config.limit) for key, size in parameters.items() if len(used) == 1}
        return Sizes(least, config.limit, False, kept | {"max_memory": config.limit})
    return Sizes(least, advised, was_too_small, parameters | {"max_memory": advised})


def _kind_sizes(
    trace: Trace, heap: TracedHeap, pool: SubheapConfig, need: Need, scale: float
) -> Sizes:
    info, cap = trace.info(heap), pool.limit or 0

    def fits_in(tried: SubheapConfig) -> bool:
        others = (
            replace(it, initial=0, limit=None, fixed=False) for it in info.heap_config.subheaps
        )
        pools = tuple(tried if each.kind == pool.kind else each for each in others)
        alone = replace(info, heap_config=replace(info.heap_config, subheaps=pools, limit=None))
        return Replay(trace, {heap.number: alone}, stops_at_failure=True).fits

    def fits(size: int) -> bool:
        return fits_in(replace(pool, initial=0 if pool.direct else size, limit=size))

    awaited = [aligned(size) for size in heap.condition_sizes if size]
    unused = max(0, max(awaited, default=0) - aligned(need.largest_request))
    least = least_that(fits, max(need.bytes + unused, sum(awaited), _core.ALIGNMENT))
    advised = _with_headroom(least, scale, fits)
    was_too_small = advised > cap and (
        _was_raised_for_a_condition(trace, heap) or not fits_in(pool)
    )
    initial_key, max_key = f"{pool.keys}_initial_size", f"{pool.keys}_max_size"
    initial = 0 if pool.direct else advised
    # On the host back end, RMMAllocator's one pool has the sum of two keys for its cap.
    most = advised if was_too_small else min(advised, info.settings[max_key])
    if advised > cap and not was_too_small:
        least, advised = min(least, cap), cap
        initial = initial if fits(cap) else info.settings[initial_key]
    return Sizes(least, advised, was_too_small, {initial_key: min(initial, most), max_key: most})


def _with_headroom(least: int, scale: float, fits: Callable[[int], bool]) -> int:
    """Blocks fall differently in a larger pool, so more is not always enough."""
    size = round_up_size(least * scale)
    for _ in range(32):
        if size == least or fits(size):
            break
        size = round_up_size(size * 1.03)
    return size


def _was_raised_for_a_condition(trace: Trace, heap: TracedHeap) -> bool:
    """A replay cannot tell, since what a condition waits for is not among the requests."""
    return bool(
        heap.condition_sizes and heap.number in trace.peaks and trace.peaks[heap.number].cap_raises
    )


def least_budget(trace: Trace, scale: float) -> int:
    """At which no request fails, and pools do not keep taking memory back from one another.

    For a long trace it is an estimate, such that `scale` times as much is enough.
    """
    if short := abridged(trace):
        least, heaps = _least_budget(short), trace.servable_heaps
        pools = {n: trace.info(heaps[n]) for n in heaps.keys() & trace.kinds_used}
        if _has_few_trades(trace, pools, max(1, round_up_size(least * scale)), 2):
            return least
    return _least_budget(trace)


def _least_budget(trace: Trace) -> int:
    heaps = trace.servable_heaps
    pools = {n: trace.info(heaps[n]) for n in heaps.keys() & trace.kinds_used}
    cupy = [number for number, info in pools.items() if info.library == "CuPy"]
    # CuPy gets all that it caches, since to take memory from one of its streams waits for the
    # device. But if the device was too small for that, it has to share.
    if need_of(trace, pools).failures:
        cupy = [number for number in cupy if not heaps[number].is_counted]
    least = sum(_cached_when_served(trace, number, pools.pop(number)) for number in cupy)

    if floor := need_of(trace, pools).bytes:
        least += _least_with_few_trades(trace, pools, floor, 2)
    return least + sum(_beyond_the_requests(trace, trace.heaps[number]) for number in pools)


def _least_with_few_trades(
    trace: Trace, pools: Mapping[int, AllocatorInfo], floor: int, call_multiple: int
) -> int:
    return least_that(lambda limit: _has_few_trades(trace, pools, limit, call_multiple), floor)


def _has_few_trades(
    trace: Trace, pools: Mapping[int, AllocatorInfo], limit: int, call_multiple: int
) -> bool:
    """Whether in that budget the pools make about `call_multiple` times their uncapped calls."""

    def replayed(trace: Trace, limit: int) -> Replay:
        cap = _core.SharedCap(limit, True)
        return Replay(trace, under_a_budget(trace, pools, cap, False), stops_at_failure=True)

    if (key := frozenset(pools)) not in trace.calls_with_room:
        trace.calls_with_room[key] = replayed(trace.abridged_from or trace, 2**56).system_calls
    replay = replayed(trace, limit)
    return replay.fits and replay.system_calls <= call_multiple * trace.calls_with_room[key] + 8


def _cached_when_served(trace: Trace, number: int, info: AllocatorInfo) -> int:
    """What our pool for CuPy would reserve. Only a trace that counted CuPy has its streams."""
    measured = trace.peaks[number].peak_reserved if number in trace.peaks else 0
    if measured and not trace.heaps[number].is_counted:
        return measured
    replayed = Replay(trace, {number: info}).snapshot(number)["peak_reserved"]
    if replayed:  # near a cap, arrays of ever new sizes would make the pool trade slabs
        replayed = _least_with_few_trades(trace, {number: info}, replayed, 1)
    return replayed if trace.is_whole else max(replayed, measured)


def _beyond_the_requests(trace: Trace, heap: TracedHeap) -> int:
    """A pool that a condition names keeps its block size, and sets memory aside."""
    if not heap.condition_sizes:
        return 0
    need = need_of(trace, [heap.number])
    awaited = [aligned(size) for size in heap.condition_sizes if size]
    whole = need.live_bytes + sum(awaited)
    if heap.block_size:
        count = max(need.blocks, need.live_blocks + len(awaited))
        whole = count * aligned(max(heap.block_size, need.largest_request))
    if not _was_raised_for_a_condition(trace, heap):
        whole = min(whole, trace.info(heap).heap_config.cap or whole)
    return int(max(0, whole - need.bytes))
