"""Words a failure: the reason, who holds the memory, and what to write in the user's own config."""

import math
from collections.abc import Mapping
from typing import Any

from holopool._config.heap_config import PoolConfig
from holopool._config.sizes import format_size, round_up_size, spell_size
from holopool._core import Cause, Kind
from holopool._errors import ConfigError, OutOfMemoryError
from holopool._memory.info import AllocatorInfo
from holopool._stats import HolderStats, Stats, stats_of

_HEADROOM = 1.25
_MOST_HOLDERS_SHOWN = 8


class FailureExplainer:
    """The engine calls this, with its figures."""

    def __init__(self, info: AllocatorInfo) -> None:
        self._info = info

    def not_served(self, kind: int) -> ConfigError:
        served = ", ".join(pool.kind.name for pool in self._info.heap_config.pools)
        if self._info.heap_config.cuda:
            why = "Use an UnboundedAllocator or a MemoryManager, which serve every kind"
        else:
            why = "It is on the host back end, which has no CUDA device; ask for system memory"
        return ConfigError(
            f"{self._info.title} cannot give {Kind(kind).name} memory, only {served}. {why}"
        )

    def log_failure(self, error: BaseException) -> None:
        self._info.logger.error("%s", error)

    def log_long_wait(self, state: Mapping[str, Any]) -> None:
        stats, pool = (
            stats_of(state["snapshot"], state["kind"]),
            self._info.heap_config.pool(state["kind"]),
        )
        assert pool is not None
        streams = "the streams that used it"
        if not stats.pending:
            streams = "the whole device, as cudaFree does"
        elif self._info.settings.get("unknown_readers") == "fence":
            streams += ", and with `unknown_readers: fence` every blocking stream"
        key = "num_blocks" if pool.block_size else f"{pool.keys}_max_size"
        if self._info.heap_config.limit and key not in self._info.given:
            key = "max_memory"
        self._info.logger.warning(
            "%s has waited %.1f s for %s of %s memory. %s is freed, but waits for GPU work on %s. "
            "Look for a stalled stream%s.",
            self._info.title,
            state["waited"],
            format_size(state["size"]),
            pool.kind.name,
            format_size(stats.pending) if stats.pending else "Enough",
            streams,
            f", or raise `{key}`" if stats.limit and stats.pending else "",
        )

    def exhausted(self, failure: Mapping[str, Any]) -> OutOfMemoryError:
        stats = stats_of(failure["snapshot"], failure["kind"], self._info.name_of)
        pool = self._info.heap_config.pool(failure["kind"])
        assert pool is not None
        size = failure["size"]
        reason, changes = self._diagnose(failure, pool, stats)
        waited = f" after waiting {failure['waited']:.1f} s" if failure["waited"] >= 0.05 else ""
        set_aside = f"{format_size(stats.set_aside)} set aside, " if stats.set_aside else ""
        lines = [
            f"{self._info.title} cannot give {format_size(size)} ({size:,} bytes) of "
            f"{pool.kind.name} memory{waited}: {reason}.",
            f"{format_size(stats.in_use)} in use, {format_size(stats.pending)} pending, {set_aside}"
            f"{format_size(stats.idle)} idle; "
            + ("no cap." if stats.limit is None else f"the cap is {format_size(stats.limit)}."),
        ]
        if failure["cause"] in (Cause.cap, Cause.total_cap, Cause.block_count):
            whole = stats_of(failure["snapshot"]) if failure["cause"] == Cause.total_cap else stats
            least = whole.in_use + whole.set_aside + max(size, pool.block_size)
            lines[-1] += f" It needs at least {format_size(least)}."
        elif failure["cause"] == Cause.fragmentation:
            lines[-1] += f" It needs at least {format_size(size)} in one piece."
        if stats.in_use:
            lines.append(f"Held by {describe_holders(stats.holders)}.")
        fix = [f"{key}: {value}" for key, value in changes.items()]
        if fix:
            lines.append(
                f"To fix it, write `{'` and `'.join(fix)}`{self._place(next(iter(changes)))}."
            )
        error = OutOfMemoryError(
            "\n  ".join(lines),
            pool=self._info.name,
            memory=pool.kind.name,
            requested=size,
            in_use=stats.in_use,
            pending=stats.pending,
            idle=stats.idle,
            limit=stats.limit,
            holders={name: held.in_use for name, held in stats.holders.items() if held.in_use},
            cause=failure["cause"].name.removeprefix("total_"),
            fix="\n".join(fix) or None,
        )
        error._hopeless = failure["hopeless"]
        return error

    def _diagnose(
        self, failure: Mapping[str, Any], pool: PoolConfig, stats: Stats
    ) -> tuple[str, dict[str, object]]:
        """The reason, and the keys and values that would fix it."""
        cause, size = failure["cause"], failure["size"]
        needed = stats.in_use + stats.set_aside + size
        if cause == Cause.pending:
            return "the memory that is left waits for GPU work to finish", {}
        if cause == Cause.device:
            return self._blame_device(failure, pool)
        if cause == Cause.block_size:
            return f"the block size is only {pool.block_size:,} bytes", {"block_size": size}
        if cause == Cause.block_count:
            count = self._info.settings["num_blocks"]
            reason = f"the blocks are large enough, but the count is short: all {count} are taken"
            return reason, {"num_blocks": math.ceil((count + 1) * _HEADROOM)}

        whole = stats_of(failure["snapshot"], None, self._info.name_of)
        if cause == Cause.fragmentation:
            reason = "there is room under the cap, but not in one piece between the live buffers"
            needed, overall = stats.reserved + size, whole.reserved + size
        else:
            reason = "that is over the cap"
            overall = whole.in_use + whole.set_aside + size
        changes: dict[str, object] = {}
        key, shared_cap = f"{pool.keys}_max_size", self._info.heap_config.limit
        # Where there is a `max_memory`, a max size that was left out follows it.
        if (
            pool.limit is not None
            and needed > pool.limit
            and (key in self._info.given or not shared_cap)
        ):
            changes[key] = _quoted(self._info.settings[key] + needed * _HEADROOM - pool.limit)
        if shared_cap and overall > shared_cap:
            changes["max_memory"] = _quoted(overall * _HEADROOM)
        return reason, changes

    def _blame_device(
        self, failure: Mapping[str, Any], pool: PoolConfig
    ) -> tuple[str, dict[str, object]]:
        available, total = failure["device_available"], failure["device_total"]
        on_device = pool.kind in (Kind.device, Kind.managed)
        place = f"device {failure['device']}" if on_device else "the system"
        reason = (
            f"{place} is out of memory, "
            f"with {format_size(available)} free of {format_size(total)}; the cap is not at fault"
        )
        usable = available / _HEADROOM
        if failure["size"] != pool.initial or usable < max(1, pool.block_size):
            return f"{reason}. Free some memory there, or lower other pools' sizes", {}
        if pool.block_size:
            return reason, {"num_blocks": int(usable // pool.block_size)}
        return reason, {f"{pool.keys}_{'max' if pool.fixed else 'initial'}_size": _quoted(usable)}

    def _place(self, key: str) -> str:
        section = self._info.section()
        if section is None:
            return " in its parameters"
        return f" in section {section.name!r} ({section.file.path}:{section.line_of(key)})"


def describe_holders(holders: Mapping[str, HolderStats]) -> str:
    parts = [
        f"{name!r} ({format_size(held.in_use)} in {held.buffers} buffer{'s' * (held.buffers > 1)})"
        for name, held in holders.items()
        if held.buffers
    ]
    if len(parts) > _MOST_HOLDERS_SHOWN:
        parts[_MOST_HOLDERS_SHOWN:] = [f"and {len(parts) - _MOST_HOLDERS_SHOWN} more"]
    return ", ".join(parts)


def _quoted(size: float) -> str:
    return f'"{spell_size(round_up_size(size))}"'
