"""The one condition by which we hold an operator back. Its two kinds differ in what they wait for.

A gate polls. It cannot wait for an event, because finished GPU work sends none, and a scheduler
would take an operator that waits with no timer for a deadlock. Times are in nanoseconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from holopool._backpressure.admission import Admission, Look
from holopool._backpressure.demand import Room
from holopool._supervisor.graph import Graph

SECOND = 1_000_000_000
SHORTEST_PAUSE, _LONGEST_PAUSE = 100_000, 10_000_000


@dataclass
class Standstill:
    """For how long some operators have moved no frame while a gate was closed."""

    time: int = 0
    progress: int | None = None

    def note(self, progress: int | None) -> None:
        if progress is None or progress != self.progress:
            self.time, self.progress = 0, progress


class Gate:
    def __init__(self, room: Room, sizes: Sequence[int] | None) -> None:
        """`sizes` are the buffers of one tick of its operator, or None if they must be learned."""
        self.room, self.sizes = room, sizes
        self._graph: Graph | None = None
        self._index = 0  # of its operator
        self._admission: Admission | None = None
        self._stalled = Standstill()  # of the whole pipeline below its sources
        self._first_refusal = 0
        self._latest_refusal: int | None = None  # None while the gate is open

    def join_run(self, graph: Graph, index: int, admission: Admission | None) -> None:
        self._graph, self._index, self._admission = graph, index, admission

    def leave_run(self) -> None:
        self._graph = self._admission = None

    def retry_time(self, now: int) -> int | None:
        """None if the operator may tick. The longer the gate stays closed, the rarer the polls."""
        if self._is_open(now):
            self._latest_refusal = None
            return None
        earlier, self._latest_refusal = self._latest_refusal, now
        if earlier is None:
            self._first_refusal = now
        # A long gap between two polls was spent on other operators, and is no standstill.
        waited = 0 if earlier is None else min(now - earlier, 5 * _LONGEST_PAUSE)
        self._stalled.time += waited
        self._stayed_closed(waited, is_new=earlier is None)
        return now + min(max((now - self._first_refusal) // 8, SHORTEST_PAUSE), _LONGEST_PAUSE)

    def on_tick(self) -> None:
        self._stalled.time = 0

    def _is_open(self, now: int) -> bool:
        raise NotImplementedError

    def _stayed_closed(self, waited: int, is_new: bool) -> None:
        raise NotImplementedError

    def _look(self, admission: Admission) -> Look:
        look = admission.look(self._index)
        self._stalled.note(look.progress_of_all)
        return look

    def _has_nothing_to_ask(self, admission: Admission, look: Look) -> bool:
        """Schedulers also poll during a tick, after a frame was admitted, and after the last."""
        is_ticking = look.counts[self._index].ticking
        return is_ticking or admission.needs_nothing(self._index, look)
