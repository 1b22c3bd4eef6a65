"""Writes the message for a failure: the reason, who holds the memory, and what to change."""

import math
from collections.abc import Mapping

from holopool._config.allocator_info import AllocatorInfo
from holopool._config.heap_config import SubheapConfig
from holopool._config.sizes import format_size, quoted_size
from holopool._core import Cause, Kind
from holopool._errors import ConfigError, OutOfMemoryError
from holopool._libraries.caches import describe_idle_caches
from holopool._memory.initial_sizes import HEADROOM, explain_initial_sizes, lowered_to
from holopool._snapshot import Shortage
from holopool._stats import HolderStats, Stats, stats_of
from holopool._supervisor.supervisor import supervisor

_MOST_HOLDERS_SHOWN = 8


class FailureExplainer:
    """The engine calls these methods with its figures, when a request fails or waits for long."""

    def __init__(self, info: AllocatorInfo, app: str = "app.py") -> None:
        self._info, self._app = info, app

    def not_served(self, kind: int) -> ConfigError:
        if self._info.unusable:
            return ConfigError(*self._info.unusable.args)
        served = ", ".join(subheap.kind.name for subheap in self._info.heap_config.subheaps)
        if self._info.heap_config.cuda:
            why = "Use an UnboundedAllocator or a MemoryManager, which serve every kind"
        else:
            why = "It is on the host back end, which has no CUDA device; ask for system memory"
        return ConfigError(
            f"{self._info.title} cannot give {Kind(kind).name} memory, only {served}. {why}"
        )

    def log_failure(self, error: BaseException) -> None:
        self._info.logger.error("%s", error)

    def log_cpp_failure(self, error: BaseException) -> None:
        """A C++ operator may carry on without its frame, and the app then exits with code 0."""
        if isinstance(error, OutOfMemoryError) and self._info.refused_by:
            self._info.lost_frames = self._info.lost_frames or str(error)
        self.log_failure(error)

    def log_long_wait(self, state: Shortage) -> None:
        stats, subheap = (
            stats_of(state["snapshot"], state["kind"]),
            self._info.heap_config.subheap(state["kind"]),
        )
        assert subheap is not None
        streams = "the streams that used it"
        if not stats.pending:
            streams = "the whole device, as cudaFree does"
        elif self._info.settings.get("unknown_readers") == "fence":
            streams += ", and with `unknown_readers: fence` every blocking stream"
        key = "num_blocks" if subheap.block_size else f"{subheap.keys}_max_size"
        if self._info.heap_config.limit and key not in self._info.given:
            key = "max_memory"
        if subheap.has_the_budget:
            key = "--budget"
        self._info.logger.warning(
            "%s has waited %.1f s for %s of %s memory. %s is freed, but waits for GPU work on %s. "
            "Look for a stalled stream%s.%s",
            self._info.full_title,
            state["waited"],
            format_size(state["size"]),
            subheap.kind.name,
            format_size(stats.pending) if stats.pending else "Enough",
            streams,
            f", or raise `{key}`" if stats.limit and stats.pending else "",
            self._about_tied_streams(state["awaited_operators"]),
        )

    def _about_tied_streams(self, labels: list[int]) -> str:
        if not labels:
            return ""
        names = " and ".join(repr(self._info.name_of(label)) for label in labels)
        return (
            f" A stream of {names} is busy, and is waited for since it may read these frames. If "
            "it never does, make it and use it outside that operator's constructor and ticks, "
            "on a thread that is handed no frames."
        )

    def exhausted(self, failure: Shortage) -> OutOfMemoryError | ConfigError:
        info, shared = self._info, failure["shared"]
        if info.unusable:
            return self.not_served(failure["kind"])
        subheap = info.heap_config.subheap(failure["kind"])
        assert subheap is not None
        if failure["cause"] != Cause.device:
            option = info.option_behind_the_cap(bool(shared) or subheap.has_the_budget)
            info.refused_by = info.refused_by or option
        kind, size = None if shared else failure["kind"], failure["size"]
        stats = stats_of(shared or failure["snapshot"], kind, info.name_of)
        reason, changes = (
            ("that is over the budget", {}) if shared else self._diagnose(failure, subheap, stats)
        )
        waited = f" after waiting {failure['waited']:.1f} s" if failure["waited"] >= 0.05 else ""
        lines = [
            f"{info.title} cannot give {format_size(size)} ({size:,} bytes) of "
            f"{subheap.kind.name} memory{waited}: {reason}.",
            self._figures(failure, subheap, stats),
        ]
        if stats.in_use:
            lines.append(f"Held by {describe_holders(stats.holders)}.")
        if failure["cause"] == Cause.device and subheap.kind == Kind.device:
            lines += describe_idle_caches(failure["device"], size)
        if not info.library and (origin := info.identity_in(failure["snapshot"]).origin):
            lines.append(f"It is the pool {origin}.")
        if together := explain_initial_sizes(info, failure):
            changes, lines = changes or together[0], lines + together[1]
        elif shared:
            lines.append(_budget_advice(self._app))
        elif changes:
            written = "` and `".join(f"{key}: {value}" for key, value in changes.items())
            lines.append(f"To fix it, write `{written}`{info.where_to_write(next(iter(changes)))}.")
        error = OutOfMemoryError(
            "\n  ".join(lines),
            pool=info.name,
            memory=subheap.kind.name,
            requested=size,
            in_use=stats.in_use,
            pending=stats.pending,
            idle=stats.idle,
            limit=stats.limit,
            holders={name: held.in_use for name, held in stats.holders.items() if held.in_use},
            cause="cap" if shared else failure["cause"].name.removeprefix("total_"),
            fix="\n".join(f"{key}: {value}" for key, value in changes.items()) or None,
        )
        error._can_never_fit, error._over_budget = failure["hopeless"], bool(shared)
        return error

    @staticmethod
    def _figures(failure: Shortage, subheap: SubheapConfig, stats: Stats) -> str:
        cause, size, shared = failure["cause"], failure["size"], failure["shared"]
        set_aside = f"{format_size(stats.set_aside)} set aside, " if stats.set_aside else ""
        cap = f"the {'budget of all pools' if shared else 'cap'} is {format_size(stats.limit)}"
        text = (
            f"{format_size(stats.in_use)} in use, {format_size(stats.pending)} pending, {set_aside}"
            f"{format_size(stats.idle)} idle; {'no cap' if stats.limit is None else cap}."
        )
        if shared or cause in (Cause.cap, Cause.total_cap, Cause.block_count):
            is_of_one_kind = shared or cause != Cause.total_cap
            whole = stats if is_of_one_kind else stats_of(failure["snapshot"], None, str)
            least = whole.in_use + whole.set_aside + max(size, subheap.block_size)
            if shared and least <= (stats.limit or 0):
                return f"{text} It needs at least that, and {format_size(size)} in one piece."
            return f"{text} It needs at least {format_size(least)}."
        if cause == Cause.fragmentation:
            return f"{text} It needs at least {format_size(size)} in one piece."
        return text

    def _diagnose(
        self, failure: Shortage, subheap: SubheapConfig, stats: Stats
    ) -> tuple[str, dict[str, object]]:
        """The reason, and the keys and values that would fix it."""
        cause, size = failure["cause"], failure["size"]
        needed = stats.in_use + stats.set_aside + size
        if cause == Cause.pending:
            return "the memory that is left waits for GPU work to finish", {}
        if cause == Cause.device:
            return self._blame_device(failure, subheap)
        if cause == Cause.block_size:
            return f"the block size is only {subheap.block_size:,} bytes", {"block_size": size}
        if cause == Cause.block_count:
            count = self._info.settings["num_blocks"]
            reason = f"the blocks are large enough, but the count is short: all {count} are taken"
            return reason, {"num_blocks": math.ceil((count + 1) * HEADROOM)}

        whole = stats_of(failure["snapshot"], None, self._info.name_of)
        if cause == Cause.fragmentation:
            reason = "there is room under the cap, but not in one piece between the live buffers"
            needed, overall = stats.reserved + size, whole.reserved + size
        else:
            reason = "that is over the cap"
            overall = whole.in_use + whole.set_aside + size
        changes: dict[str, object] = {}
        key, shared_cap = f"{subheap.keys}_max_size", self._info.heap_config.limit
        # Where there is a `max_memory`, a max size that was left out follows it.
        if (
            subheap.limit is not None
            and needed > subheap.limit
            and (key in self._info.given | self._info.config_overrides or not shared_cap)
        ):
            changes[key] = quoted_size(self._info.settings[key] + needed * HEADROOM - subheap.limit)
        if shared_cap and overall > shared_cap:
            changes["max_memory"] = quoted_size(overall * HEADROOM)
        return reason, changes

    def _blame_device(
        self, failure: Shortage, subheap: SubheapConfig
    ) -> tuple[str, dict[str, object]]:
        available, total = failure["device_available"], failure["device_total"]
        on_device = subheap.kind in (Kind.device, Kind.managed)
        place = f"device {failure['device']}" if on_device else "the system"
        reason = (
            f"{place} is out of memory, "
            f"with {format_size(available)} free of {format_size(total)}; the cap is not at fault"
        )
        # A device can refuse less than it says is free, as when that is not in one piece.
        usable = (available if available < failure["size"] else failure["size"] / 2) / HEADROOM
        if failure["size"] != subheap.initial or usable < max(1, subheap.block_size):
            return f"{reason}. Free some memory there, or lower other pools' sizes", {}
        return reason, lowered_to(usable, subheap)


def _budget_advice(app: str) -> str:
    arguments = supervisor.options.arguments if supervisor.options.is_whole_app else app
    return f"To fix it, raise the budget. `holopool tune {arguments}` says what the app needs."


def describe_holders(holders: Mapping[str, HolderStats]) -> str:
    parts = [
        f"{name!r} ({format_size(held.in_use)} in {held.buffers} buffer{'s' * (held.buffers > 1)})"
        for name, held in holders.items()
        if held.buffers
    ]
    if len(parts) > _MOST_HOLDERS_SHOWN:
        parts[_MOST_HOLDERS_SHOWN:] = [f"and {len(parts) - _MOST_HOLDERS_SHOWN} more"]
    return ", ".join(parts)
