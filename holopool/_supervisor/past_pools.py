"""The pools of runs that have ended, kept as one result for each row of the report.

A test suite may build and run an app hundreds of times in one process, and each run makes new
pools. Results are sent at every run's start and end, so measuring all those pools each time would
make each run slower than the last.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.identity import Identity
from holopool._supervisor.merging import merged_by_key
from holopool._supervisor.pools import RegisteredPool
from holopool._supervisor.results import PoolResult


class Rows:
    """A pool shares the row of one that is alike and has ended, as in the app's last run."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._latest: dict[Identity, list[AllocatorInfo]] = {}  # the latest pool of each row

    def give_one_to(self, info: AllocatorInfo) -> None:
        alike = self._latest.setdefault(replace(info.identity, made_later=False), [])
        earlier = [it for it in alike if it.has_ended and it.settings == info.settings]
        info.row = earlier[0].row if earlier else next(self._numbers)
        alike[:] = [*(it for it in alike if it.row != info.row), info]


@dataclass(frozen=True)
class PastPools:
    """It is replaced whole at each change, so reading it takes no lock."""

    pools: dict[int, RegisteredPool] = field(default_factory=dict)  # by the id of their info
    rows: tuple[PoolResult, ...] = ()
    _heaps: tuple[_core.Heap, ...] = ()
    _activity: int = 0

    @staticmethod
    def can_take(pool: RegisteredPool) -> bool:
        if not pool.info.has_ended or not isinstance(pool.heap, _core.Heap):
            return False
        return not any(each["in_use"] for each in pool.heap.snapshot(False)["subheaps"])

    def has_changed(self) -> bool:
        """An app may go on using a pool after its run."""
        return _core.activity_of(self._heaps) != self._activity

    def plus(
        self,
        pools: Iterable[RegisteredPool],
        measure: Callable[[RegisteredPool], PoolResult],
        keeps_them_apart: bool,
    ) -> "PastPools":
        added = {id(pool.info): pool for pool in pools}
        heaps = tuple(it.heap for it in added.values() if isinstance(it.heap, _core.Heap))
        activity = self._activity + _core.activity_of(heaps)  # first, so that no change is missed
        results = (*self.rows, *map(measure, added.values()))
        keyed = ((each.number if keeps_them_apart else each.row, each) for each in results)
        rows = merged_by_key(keyed, PoolResult.followed_by)
        return PastPools(self.pools | added, tuple(rows.values()), self._heaps + heaps, activity)
