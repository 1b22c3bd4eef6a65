"""What to do about a run's results. Each piece is said once, however many pools it is for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from holopool._config.sizes import MB, format_size, round_up_size, spell_size
from holopool._supervisor.results import BarrierCause, PoolResult, Results

_MOST_NAMES = 4
# Waste is worth a word if it is both this large and more than what is used.
_NOTABLE_CACHE, _NOTABLE_BLOCKS = 16 * MB, MB


def listed(names: Iterable[str]) -> str:
    """The names are shown as they are given, and only the first few of many."""
    all_names = list(dict.fromkeys(names))
    if len(all_names) > _MOST_NAMES + 1:
        all_names[_MOST_NAMES:] = [f"{len(all_names) - _MOST_NAMES:,} more"]
    return " and ".join(filter(None, [", ".join(all_names[:-1]), *all_names[-1:]]))


def advice_for_a_run(results: Results, arguments: str) -> Iterator[str]:
    """`arguments` is what `python` would be given."""
    kept_by = {name: it for process in results.processes for name, it in process.kept_by.items()}
    growing = (use.operator for use in results.operators if use.growing)
    yield from about_growth(kept_by.get(name, name) for name in growing)
    yield from _about_cupys_cache(results, arguments)
    yield from _about_large_blocks(results.pools, arguments)
    yield from about_direct_frees(results)
    yield from about_barriers(results.pools)


def about_growth(operators: Iterable[str]) -> Iterator[str]:
    if names := list(dict.fromkeys(map(repr, operators))):
        yield (
            f"{listed(names)} {'was' if len(names) == 1 else 'were'} still growing at the end. "
            "Look for a leak, or arrays that get larger."
        )


def _about_cupys_cache(results: Results, arguments: str) -> Iterator[str]:
    """It names a generous budget, since `tune` gives none if the arrays keep growing."""
    for process in results.processes:
        covered = [pool for pool in process.pools if not pool.is_outside_budget]
        for pool in (pool for pool in covered if pool.library == "CuPy"):
            cached, used = pool.peak_cached_in_ticks, pool.stats.peak_in_use
            if cached - used > max(used, _NOTABLE_CACHE):
                in_use = sum(each.stats.peak_in_use for each in covered)
                budget = spell_size(round_up_size(2 * in_use + _NOTABLE_CACHE / 2))
                remedy = f"use `holopool run --budget {budget} {arguments}`"
                if process.has_own_cupy_allocator:  # which a budget leaves alone
                    remedy = f"call `set_limit(size={2 * used + MB})` on the app's own pool"
                yield (
                    f"CuPy's cache grew to {format_size(cached)}, for arrays that peaked at "
                    f"{format_size(used)}. To cap it, {remedy}."
                )
                return


def _about_large_blocks(pools: Sequence[PoolResult], arguments: str) -> Iterator[str]:
    wasteful = [
        pool
        for pool in pools
        if pool.identity.class_name == "BlockMemoryPool"
        if pool.stats.peak_in_use > 2 * pool.peak_requested + _NOTABLE_BLOCKS
    ]
    if wasteful:
        asked = sum(pool.peak_requested for pool in wasteful)
        in_blocks = sum(pool.stats.peak_in_use for pool in wasteful)
        yield (
            f"{_subject(wasteful)}: Frames asked for {format_size(asked)}, and took "
            f"{format_size(in_blocks)} in whole blocks. `holopool tune {arguments}` gives a block "
            "size that fits."
        )


def about_direct_frees(results: Results) -> Iterator[str]:
    """Frees in `start` and `stop` are not counted, and one now and then is no concern."""
    ticks = {process.pid: process.ticks for process in results.processes}
    operators = [
        repr(name)
        for pool in results.pools
        if pool.is_cuda_itself
        for name, frees in pool.barriers.device_waits_for.items()
        if frees > max(1, ticks[pool.process].get(name, 0) // 10)
    ]
    if operators:
        yield (
            f"{listed(operators)} gave memory straight back to CUDA as frames flowed. Each "
            "cudaFree or cudaFreeHost stalls the whole device until its work is done. Allocate "
            "once, in `start`, or from a pool."
        )


def about_barriers(pools: Sequence[PoolResult]) -> Iterator[str]:
    groups: dict[tuple[str, bool], list[tuple[PoolResult, BarrierCause]]] = defaultdict(list)
    for pool in pools:
        for cause in pool.barriers.causes:
            groups[cause.kind, bool(cause.hiding)].append((pool, cause))
    # The option changes every pool, so it is unsafe if any of them must keep its setting.
    may_use_the_option = not any(is_hiding for _, is_hiding in groups)
    for group in groups.values():
        causes, sharing = [cause for _, cause in group], [pool for pool, _ in group]
        together = BarrierCause(
            causes[0].kind,
            [name for cause in causes for name in cause.operators],
            [name for cause in causes for name in cause.hiding],
            any(cause.is_outside_ticks for cause in causes),
        )
        yield f"{_subject(sharing)}: {_word_cause(together, sharing, may_use_the_option)}"


def barrier_advice_for(pool: PoolResult) -> list[str]:
    """For one pool alone, as `--json` has it."""
    return [_word_cause(cause, [pool], True) for cause in pool.barriers.causes]


def _subject(pools: Sequence[PoolResult]) -> str:
    if len(pools) == 1:
        return pools[0].title
    return f"The pools {listed(repr(pool.display_name) for pool in pools)}"


def _word_cause(cause: BarrierCause, pools: Sequence[PoolResult], may_use_the_option: bool) -> str:
    subject, operators = "It" if len(pools) == 1 else "Each", listed(map(repr, cause.operators))
    if cause.kind == "unseen":
        reasons = ["some buffers were asked for outside a tick, or the tick watch is off"]
        reasons = reasons * cause.is_outside_ticks
        reasons += [f"it cannot follow a buffer through {operators}"] * bool(operators)
        return (
            f"{subject} fences all blocking streams, since {' and '.join(reasons)}. If every "
            "reader's stream is declared with `holopool.record_stream`, write "
            "`unknown_readers: trust`."
        )
    problem = {
        "unknown": f"fences all blocking streams, since {operators} may read on a private stream",
        "sync": f"waits for the device to free the buffers of {operators}",
    }[cause.kind]
    if cause.hiding:
        hiding = listed(map(repr, cause.hiding))
        return f"{subject} {problem}. Keep that setting: any other could miss a stream of {hiding}."
    ways = ["write `unknown_readers: pipeline` for it"] * any(not it.library for it in pools)
    ways += ["try `holopool run --unknown-readers pipeline`"] * may_use_the_option
    remedy = f" If its readers pass no stream by its handle alone, {', or '.join(ways)}."
    return f"{subject} {problem}.{remedy if ways else ''}"
