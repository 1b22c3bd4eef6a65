"""Back-pressure: an operator runs only once its memory is set aside.

Each operator sets memory aside only after those downstream of it have theirs. A source also needs
its pool's `Admission` to agree. Where there is none, it keeps a spare frame for each stage instead.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from holopool import ConfigError, OutOfMemoryError, parse_size
from holopool._config import parameters
from holopool._core import Claimant
from holopool._holders import holder_number
from holopool._memory.allocator import Allocator
from holopool._memory.arguments import MemoryLike, Size
from holopool._memory.failures import FailureExplainer
from holopool.resources._admission import Admission, Gate, PoolRoom
from holopool.resources._composition import note_awaited, pools_of
from holopool.resources._refusals import SECOND, Refusals, Refused, Standstill
from holopool.resources._resource import check_parent, fragment_of
from holopool.resources._scheduler import tolerate_pauses

from holoscan.core import Condition, SchedulingStatusType

_WAIT_TIME = SchedulingStatusType.WAIT_TIME


class BufferAvailableCondition(Condition):
    """Ready once `size` is set aside for this operator. Give a list for several buffers a tick.

    If the memory has not come after `timeout` seconds in which the stages below did no work, the
    run fails with an OutOfMemoryError.
    """

    def __init__(
        self,
        fragment: Any,
        pool: Allocator,
        size: Size | Sequence[Size],
        timeout: float = 5.0,
        name: str = "buffer_available_condition",
        *,
        memory: MemoryLike = None,
    ) -> None:
        check_parent("BufferAvailableCondition", fragment, name)
        try:
            if not isinstance(pool, Allocator):
                raise ConfigError("pool must be an allocator from holopool.resources")
            sizes: Any = size if isinstance(size, list | tuple) else [size]
            self._sizes = [size for size in map(parse_size, sizes) if size]
            readers = {"timeout": parameters.seconds}
            self._timeout: float = parameters.read_parameter("timeout", timeout, readers)
            self._kind = pool._kind(memory)
        except ConfigError as error:
            raise ConfigError(f"BufferAvailableCondition {name!r}: {error}") from None
        self._info, self._heap = pool._info, pool._heap
        self._gate = Gate(PoolRoom(id(self._info), self._kind, self._heap), self._sizes)
        note_awaited(pool, self._sizes)
        self._owner = 0
        self._own_reservations: list[int] | None = None
        self._reservations_to_fill: list[int] | None = None
        self._spare_reservations: list[int] = []
        self._owners: dict[int, str] = {}  # of each reservation that this condition made
        self._own_count = 0  # of those to fill, how many at the end are its operator's
        # How long the whole pipeline has stood still, and its own part with its memory refused.
        self._stalled, self._starved = Standstill(), Standstill()
        self._is_starved, self._refusals = False, Refusals()
        self._time_pending = self._retry_at = 0
        self._activity: object = None
        super().__init__(fragment, name=name)
        self._graph = fragment_of(fragment).graph

    def initialize(self) -> None:
        tolerate_pauses(self.fragment)

    def update_state(self, timestamp: int) -> None:
        pass

    def check(self, timestamp: int) -> tuple[Any, int | None]:
        if self._reservations_to_fill is None:
            self._reservations_to_fill = self._plan()
        admission, error = self._gate.admission, None
        # A scheduler asks long before it is told to, as it serves other branches.
        activity = self._heap.activity(), admission and admission.activity()
        if timestamp < self._retry_at and activity == self._activity:
            return _WAIT_TIME, self._retry_at
        self._retry_at, self._activity = 0, activity
        try:
            if admission:
                with admission.lock:
                    ready = self._seek_admission(admission, self._reservations_to_fill, timestamp)
            else:
                # A spare is a guess, and must never be what stops the pipeline.
                spares = self._spare_reservations if self._stalled.time < self._patience() else []
                ready = self._fill(spares + self._reservations_to_fill)
        except Refused as refusal:
            ready, error, self._is_starved = False, refusal, True
        if not ready:
            self._retry_at = self._retry_time(timestamp, error)
            return _WAIT_TIME, self._retry_at
        self._heap.arm_reservations(self._owner)
        self._refusals.latest, self._is_starved = None, False
        return SchedulingStatusType.READY, timestamp

    def on_execute(self, timestamp: int) -> None:
        self._heap.disarm_reservations(self._owner)
        self._stalled.time = self._starved.time = self._time_pending = 0

    def _seek_admission(self, admission: Admission, reservations: list[int], time: int) -> bool:
        now, place = admission.look(), self._gate.place
        progress = now.progress(admission.reach)
        self._stalled.note(progress)
        if self._is_starved:
            self._starved.note(now.progress(admission.reach_of(place)))
        # Schedulers ask during a tick too, and after the last. Memory set aside then is wasted.
        if now.figures[place].ticking or admission.needs_nothing(place, now):
            return True
        own, below = reservations[-self._own_count :], reservations[: -self._own_count]
        if progress is not None:
            self._fill(below)
        if not admission.paces(place):
            return self._fill(own)
        if not admission.lets_go(place, now, time, self._stalled.time, self._patience()):
            return False
        try:
            self._fill(own)
        except Refused:
            for reservation in own:
                self._heap.cancel_reservation(reservation)
            admission.give_up_turn(place)
            raise
        admission.admit(place, now, time)
        return True

    def _fill(self, reservations: Sequence[int]) -> bool:
        for reservation in reservations:
            if refusal := self._heap.refusal_of_reservation(reservation):
                raise Refused(*refusal)
        return True

    def _patience(self) -> float:
        """How long nothing must have moved before it asks for its own memory alone."""
        period = self._gate.admission.longest_period if self._gate.admission else 0
        return max(self._timeout * SECOND / 2, 2 * period)

    def _retry_time(self, now: int, error: Refused | None) -> int:
        gap = self._refusals.add(now)
        self._stalled.time += gap
        self._starved.time += gap * self._is_starved
        timed_out = self._starved.time > self._patience() + self._timeout * SECOND / 2
        # Work that another branch has only just queued is no reason to give up.
        is_pending = error is not None and error.is_pending
        self._time_pending = self._time_pending + gap if is_pending else 0
        may_pass = is_pending and self._time_pending < self._timeout * SECOND / 4
        gives_up = error and (error.is_hopeless or (timed_out and not may_pass))
        if error and gives_up and not self._heap.raise_cap(self._kind, error.size):
            self._give_up(error)
        return self._refusals.retry_time(now)

    def _give_up(self, refusal: Refused) -> None:
        try:
            refusal.raise_in_words()
        except OutOfMemoryError as error:
            self._heap.count_failure(self._kind, error.requested)
            waited = "" if error._hopeless else f" after {self._timeout:g} s"
            error.args = (f"{self.name!r} gave up{waited}. {error}{self._who_has_reservations()}",)
            FailureExplainer(self._info).log_failure(error)
            raise error from None

    def _who_has_reservations(self) -> str:
        names = [
            name
            for operator in self._graph.get_nodes()
            for condition in self._conditions_of(operator)
            for name in condition._owners.values()
        ]
        if len(set(names)) < 2:
            return ""
        listed = ", ".join(map(repr, dict.fromkeys(names)))
        return f"\n  Conditions set memory aside for {listed}; the pool needs room for all at once."

    def _plan(self) -> list[int]:
        """What must be set aside before this operator runs, furthest downstream first."""
        operator = next(op for op in self._graph.get_nodes() if self in self._conditions_of(op))
        reservations: list[int] = []
        for stage in self._downstream_first(operator, set()):
            conditions = self._conditions_of(stage)
            for condition in conditions:
                reservations += condition._reservations(stage)
            passes_on = bool(self._graph.get_next_nodes(stage))
            guesses = not conditions and not self._gate.admission
            if guesses and passes_on and self._has_this_pool(stage):
                self._keep_a_spare(stage)
        self._own_count = sum(len(each._sizes) for each in self._conditions_of(operator))
        return reservations

    def _reservations(self, operator: Any) -> list[int]:
        if self._own_reservations is None:
            self._owner = holder_number(operator.name)
            claimant = (
                Claimant.named
                if getattr(operator, "_names_its_requests", False)
                else Claimant.unnamed
            )
            self._own_reservations = [
                self._reserve(size, operator, claimant) for size in self._sizes
            ]
        return self._own_reservations

    def _reserve(self, size: int, owner: Any, claimant: Claimant) -> int:
        number = self._heap.add_reservation(self._kind, size, holder_number(owner.name), claimant)
        self._owners[number] = owner.name
        return number

    def _keep_a_spare(self, stage: Any) -> None:
        """A stage that shares the pool and has no condition is taken to need one frame."""
        frame, pool = max(self._sizes, default=0), self._info.heap_config.subheap(self._kind)
        needed = sum(self._sizes) + frame * (len(self._spare_reservations) + 1)
        if frame and pool is not None and needed <= (pool.limit or needed):
            self._spare_reservations.append(self._reserve(frame, stage, Claimant.anyone))

    def _downstream_first(self, operator: Any, seen: set[str]) -> Iterator[Any]:
        seen.add(operator.name)
        for following in self._graph.get_next_nodes(operator):
            if following.name not in seen:
                yield from self._downstream_first(following, seen)
        yield operator

    def _conditions_of(self, operator: Any) -> list["BufferAvailableCondition"]:
        return [
            condition
            for condition in operator.conditions.values()
            if isinstance(condition, BufferAvailableCondition) and condition._info is self._info
        ]

    def _has_this_pool(self, operator: Any) -> bool:
        return any(each._info is self._info for each in pools_of(operator))
