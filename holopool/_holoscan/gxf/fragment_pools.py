"""The pools that a fragment has made. They start and stop with each of its runs.

A C++ operator keeps only the C++ half of its allocator alive, so something must keep the Python
half for as long as the fragment lives. `FragmentPools` does, and is the one attribute that we put
on a fragment: a table of our own would hide a cycle through the fragment from the collector.
"""

import atexit
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from holopool import _core
from holopool._config.schemas import UNBOUNDED
from holopool._config.sizes import format_size
from holopool._errors import CudaError
from holopool._holoscan.gxf.components import Context
from holopool._holoscan.gxf.executor import UnrunExecutor
from holopool._memory import transfers
from holopool._memory.allocator import Allocator
from holopool._memory.failures import describe_holders
from holopool._memory.identify import Numbering
from holopool._supervisor.supervisor import supervisor

_ATTRIBUTE = "_holopool_pools"
_POOLS_ALONE, _POOLS_OF_AN_ENTITY = 16, 512

# Dropping a C++ operator's tensor after its app has gone crashes inside Holoscan. So an app stays
# here, with the heap, for as long as such tensors are live.
_apps_with_tensors_out: list[tuple[_core.Heap, object]] = []


@dataclass
class _Member:
    """A pool, or a share of one."""

    allocator: Any
    name: str
    bridge: _core.Bridge
    is_share: bool
    has_run: bool = False
    is_replaced: bool = False  # by a pool of the same name, when the fragment was composed again


class FragmentPools:
    def __init__(self, executor: UnrunExecutor | None = None) -> None:
        self.default_pool: Allocator | None = None  # for PooledOperators that are given none
        # The pools that were made since the last run began, and their numbering.
        self.new: list[Allocator] = []
        self.numbering = Numbering()
        self._members: list[_Member] = []
        self._infos: set[int] = set()  # the ids of the members' infos
        self._have_run: dict[str, list[_Member]] = defaultdict(list)  # by name, until replaced
        self._entity = self._pools_placed = 0  # of the new pools
        self._executor = executor

    @classmethod
    def of(cls, fragment: Any) -> "FragmentPools":
        if (pools := cls.find(fragment)) is None:
            pools = vars(fragment)[_ATTRIBUTE] = cls(UnrunExecutor(fragment.executor))
        return pools

    @staticmethod
    def find(fragment: Any) -> "FragmentPools | None":
        pools: FragmentPools | None = getattr(fragment, "__dict__", {}).get(_ATTRIBUTE)
        return pools

    def entity_for_a_pool(self, context: Context) -> int:
        """GXF has room for 1,024 entities, and stock pools lie on those of their operators.

        So many pools must share. The first few do not, since GXF finds some components by name.
        """
        self._pools_placed += 1
        if self._pools_placed <= _POOLS_ALONE or self._pools_placed % _POOLS_OF_AN_ENTITY == 0:
            self._entity = context.make_entity()
        return self._entity

    def add(self, name: str, allocator: Any, bridge: _core.Bridge) -> None:
        for earlier in self._have_run.pop(name, ()):
            earlier.is_replaced = True
        is_share = id(allocator._info) in self._infos
        self._infos.add(id(allocator._info))
        self._members.append(_Member(allocator, name, bridge, is_share))

    def take_new(self) -> list[Allocator]:
        """Call it as a run begins. From then on the executor is the app's to destroy."""
        if self._executor:
            self._executor.leave_to_its_app()
        self._pools_placed = 0
        new, self.new, self.numbering = self.new, [], Numbering()
        return new

    def start(self) -> None:
        """Takes each pool's initial memory, and raises the error of one that cannot have it."""
        _release_finished_apps()
        for member in self._members:
            info = member.allocator._info
            if member.is_replaced:
                continue
            if not member.has_run:
                self._have_run[member.name].append(member)
            elif not member.is_share:
                member.allocator._register()  # in case it was set aside as a past run's
            member.has_run, info.has_ended = True, False
            if info.unusable and (info.identity.operators or info.condition_sizes):
                raise info.unusable
            member.allocator._heap.start()

    def stop(self, fragment: Any) -> None:
        """The bridge has stopped each heap that GXF initialised, but a failed start leaves some."""
        for member in self._members:
            info, heap = member.allocator._info, member.allocator._heap
            info.has_ended = True
            if heap.cpp_blocks():
                owners = fragment, getattr(fragment, "application", None)
                _apps_with_tensors_out.append((heap, owners))
            try:
                if not member.is_share and not member.is_replaced:
                    _warn_of_memory_still_held(member.allocator)
                heap.stop()
            except CudaError as error:
                info.logger.error("%s", error)

    def hand_back_unbounded(self) -> None:
        """For the coming run, C++ gets each buffer of such a pool from the stock class."""
        for member in self._members:
            is_unused = not member.has_run and not member.allocator._heap.cpp_blocks()
            if member.allocator._info.schema is UNBOUNDED and is_unused:
                member.bridge.hand_back()

    def note_starved_conditions(self) -> None:
        """At the end of a run, find a MemoryAvailableCondition whose pool is too small for it."""
        for member in self._members:
            info, size = member.allocator._info, member.bridge.take_refused_size()
            limit = member.allocator.stats().limit if size else None
            is_the_budget = bool(supervisor.budget and supervisor.budget.cap.limit < size)
            option = info.option_behind_the_cap(is_the_budget)
            if limit is not None and size > limit and option:
                info.refused_by = option
                info.lost_frames = info.lost_frames or (
                    f"A condition waited for {format_size(size)} from {info.full_title}, whose cap "
                    f"is {format_size(limit)}. Raise that size, or run `holopool tune` again."
                )


def _warn_of_memory_still_held(pool: Allocator) -> None:
    transfers.release_finished()
    if (stats := pool.stats()).in_use:
        pool._info.logger.warning(
            "At the end of the run, memory of %s is still held by %s",
            pool._info.full_title,
            describe_holders(stats.holders),
        )


def _release_finished_apps() -> None:
    _apps_with_tensors_out[:] = [each for each in _apps_with_tensors_out if each[0].cpp_blocks()]


@atexit.register
def _keep_apps_through_exit() -> None:
    _release_finished_apps()
    _core.keep_forever(_apps_with_tensors_out)
