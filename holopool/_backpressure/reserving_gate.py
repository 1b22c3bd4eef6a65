"""The gate behind BufferAvailableCondition: an operator runs only once its memory is set aside.

Each operator sets memory aside only after those downstream of it have theirs. A source also needs
its pool's `Admission` to agree. Where there is none, as in a graph with a cycle, the source keeps a
spare frame for each stage that shares its pool instead.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from holopool import _core
from holopool._backpressure.admission import Admission
from holopool._backpressure.demand import PoolRoom
from holopool._backpressure.gate import SECOND, Gate, Standstill
from holopool._config.allocator_info import AllocatorInfo
from holopool._core import Claimant
from holopool._errors import ConfigError, OutOfMemoryError
from holopool._memory.failures import FailureExplainer
from holopool._supervisor.graph import Graph, OperatorNode


@dataclass
class _Refused(Exception):
    """A reservation could not be filled."""

    size: int
    is_hopeless: bool
    is_pending: bool  # the memory is there, but still has GPU work on it
    raise_error: Callable[[], None]


class ReservingGate(Gate):
    def __init__(
        self,
        name: str,
        info: AllocatorInfo,
        heap: _core.Heap,
        kind: _core.Kind,
        sizes: Sequence[int],
        timeout: float,
    ) -> None:
        super().__init__(PoolRoom(id(info), kind, heap), sizes)
        self._name, self._sizes, self._timeout = name, sizes, timeout
        self._info, self._heap, self._kind = info, heap, kind
        self._owner = 0  # the label of its operator
        self._own_reservations: list[int] | None = None
        # Those of the stages below, furthest first, and then all of its own operator's.
        self._plan: tuple[list[int], list[int]] | None = None
        self._spares: list[int] = []
        self._names_reserved_for: list[str] = []
        # Starved: the pool refused its memory, as opposed to the admission holding it back.
        self._starved, self._is_starved = Standstill(), False
        self._refusal: _Refused | None = None
        self._time_pending = self._retry_at = 0
        self._activity: object = None

    def retry_time(self, now: int) -> int | None:
        # A scheduler polls long before it is told to, as it serves other branches.
        activity = self._heap.activity(), self._admission and self._admission.activity()
        if now >= self._retry_at or activity != self._activity:
            self._retry_at, self._activity = 0, activity
            self._retry_at = super().retry_time(now) or 0
        return self._retry_at or None

    def on_tick(self) -> None:
        super().on_tick()
        self._heap.disarm_reservations(self._owner)
        self._starved.time = self._time_pending = 0

    def _is_open(self, now: int) -> bool:
        below, own = self._plan = self._plan or self._make_plan()
        self._refusal = None
        try:
            if admission := self._admission:
                with admission.lock:
                    if not self._seek_admission(admission, below, own, now):
                        return False
            else:
                # A spare is a guess, and must never be what stops the pipeline.
                spares = self._spares if self._stalled.time < self._patience() else []
                self._fill(spares + below + own)
        except _Refused as refusal:
            self._refusal, self._is_starved = refusal.with_traceback(None), True
            return False
        self._heap.arm_reservations(self._owner)
        self._is_starved = False
        return True

    def _seek_admission(
        self, admission: Admission, below: list[int], own: list[int], now: int
    ) -> bool:
        look, index = self._look(admission), self._index
        if self._is_starved:
            self._starved.note(look.progress(admission.reach_of(index)))
        if self._has_nothing_to_ask(admission, look):
            return True
        if self._stalled.progress is not None:  # so no stage is in the middle of a frame
            self._fill(below)
        if not admission.paces(index):
            self._fill(own)
            return True
        if not admission.may_admit(index, look, now, self._stalled.time, self._patience()):
            return False
        try:
            self._fill(own)
        except _Refused:
            for reservation in own:
                self._heap.cancel_reservation(reservation)
            admission.give_up_turn(index)
            raise
        admission.admit(index, look.counts[index].ticks, now)
        return True

    def _fill(self, reservations: Sequence[int]) -> None:
        for reservation in reservations:
            if refusal := self._heap.refusal_of_reservation(reservation):
                raise _Refused(*refusal)

    def _patience(self) -> float:
        """How long nothing must have moved before the gate asks for its own memory alone."""
        period = self._admission.longest_period if self._admission else 0
        return max(self._timeout * SECOND / 2, 2 * period)

    def _stayed_closed(self, waited: int, is_new: bool) -> None:
        """Fails the run once the memory has been refused for the whole timeout."""
        refusal = self._refusal
        self._starved.time += waited * self._is_starved
        timed_out = self._starved.time > self._patience() + self._timeout * SECOND / 2
        # Work that another branch has only just queued is no reason to give up.
        is_pending = refusal is not None and refusal.is_pending
        self._time_pending = self._time_pending + waited if is_pending else 0
        may_pass = is_pending and self._time_pending < self._timeout * SECOND / 4
        gives_up = refusal and (refusal.is_hopeless or (timed_out and not may_pass))
        may_be_helped = refusal and gives_up and not refusal.is_hopeless
        if may_be_helped and self._heap.give_last_chance(self._kind):
            return
        if refusal and gives_up and not self._heap.raise_cap(self._kind, refusal.size):
            self._give_up(refusal)

    def _give_up(self, refusal: _Refused) -> None:
        try:
            refusal.raise_error()
        except OutOfMemoryError as error:
            self._heap.count_failure(self._kind, error.requested)
            waited = "" if error._can_never_fit else f" after {self._timeout:g} s"
            error.args = (f"{self._name!r} gave up{waited}. {error}{self._who_has_reservations()}",)
            FailureExplainer(self._info).log_failure(error)
            raise error from None

    def _who_has_reservations(self) -> str:
        gates = [gate for node in self._running_graph().nodes for gate in self._gates_of(node)]
        names = dict.fromkeys(name for gate in gates for name in gate._names_reserved_for)
        if len(names) < 2:
            return ""
        listed = ", ".join(map(repr, names))
        return f"\n  Conditions set memory aside for {listed}; the pool needs room for all at once."

    def _running_graph(self) -> Graph:
        if self._graph is None:
            raise ConfigError(
                f"BufferAvailableCondition {self._name!r} belongs to no operator of this run; pass "
                "it to an operator's constructor, or to its add_arg()"
            )
        return self._graph

    def _make_plan(self) -> tuple[list[int], list[int]]:
        """The reservations to fill before this operator runs: those below it, and its own."""
        graph, below, own = self._running_graph(), list[int](), list[int]()
        for index in _downstream_first(graph, self._index, set()):
            stage = graph.nodes[index]
            gates = self._gates_of(stage)
            for gate in gates:
                (own if index == self._index else below).extend(gate._reservations_for(stage))
            shares_the_pool = any(pool is self._info for pool in stage.pools)
            if not gates and not self._admission and stage.next and shares_the_pool:
                self._keep_a_spare(stage)
        return below, own

    def _reservations_for(self, operator: OperatorNode) -> list[int]:
        if self._own_reservations is None:
            self._owner = operator.label
            names_itself = getattr(operator.python_object, "_names_its_requests", False)
            claimant = Claimant.named if names_itself else Claimant.unnamed
            self._own_reservations = [self._reserve(it, operator, claimant) for it in self._sizes]
        return self._own_reservations

    def _reserve(self, size: int, operator: OperatorNode, claimant: Claimant) -> int:
        self._names_reserved_for.append(operator.name)
        return self._heap.add_reservation(self._kind, size, operator.label, claimant)

    def _keep_a_spare(self, stage: OperatorNode) -> None:
        """A stage that shares the pool and has no condition is taken to need one frame."""
        frame, subheap = max(self._sizes, default=0), self._info.heap_config.subheap(self._kind)
        needed = sum(self._sizes) + frame * (len(self._spares) + 1)
        if frame and subheap is not None and needed <= (subheap.limit or needed):
            self._spares.append(self._reserve(frame, stage, Claimant.anyone))

    def _gates_of(self, operator: OperatorNode) -> list["ReservingGate"]:
        """Those that are for the same pool as this one."""
        gates = (each for each in operator.conditions if isinstance(each, ReservingGate))
        return [gate for gate in gates if gate._info is self._info]


def _downstream_first(graph: Graph, index: int, seen: set[int]) -> Iterator[int]:
    seen.add(index)
    for following in graph.nodes[index].next:
        if following not in seen:
            yield from _downstream_first(graph, following, seen)
    yield index
