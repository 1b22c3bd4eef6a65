"""The gate that `--budget` gives each operator where queues cannot be seen, as on Holoscan 5.

With no count of messages, we take each tick to cause one tick of every operator below. An operator
leaves room for all those that are still to come, with no free assumed, since a stage may keep its
frames. A source also leaves room for one tick of every other operator, since a join may be waiting
for the frames of another source.
"""

import itertools
import threading
from collections.abc import Callable, Iterable

from holopool._backpressure.demand import FRAMES_FOR_AN_UNSEEN_STAGE
from holopool._backpressure.gate import SECOND, Gate, Standstill
from holopool._supervisor.budget import Budget
from holopool._supervisor.graph import Graph

_PATIENCE = SECOND // 20  # with nothing moving for this long, waiting will free nothing


class Turns:
    """What the gates of one run share. Hold `lock` to use it."""

    def __init__(self, ticking: set[int], ticks: Callable[[int], int]) -> None:
        self.ticking, self.ticks = ticking, ticks
        self.waiting: set[int] = set()
        self.in_use_at_rest = 0  # with no frame in flight, as far as is known
        self.lock = threading.Lock()


class TickGate(Gate):
    def __init__(self, budget: Budget, graph: Graph, index: int, turns: Turns) -> None:
        super().__init__(budget, None)
        self._budget, self._nodes, self._index, self._turns = budget, graph.nodes, index, turns
        self._everyone = set(range(len(graph.nodes)))
        self._below = graph.downstream_of(index) - {index}
        self._is_source = graph.nodes[index].is_source
        self._patience = max(
            _PATIENCE, *(2 * graph.nodes[it].period for it in {index, *self._below})
        )
        self._stalled_below = Standstill()
        # A stage may tick less often than its sender, so only a lead beyond this is in flight.
        self._lead_at_rest = dict.fromkeys(self._below, 0)

    def _is_open(self, now: int) -> bool:
        turns, index = self._turns, self._index
        with turns.lock:
            if not self._has_room():
                if not self._waits_in_vain():
                    turns.waiting.add(index)
                    return False
                self._lead_at_rest = {stage: self._lead_over(stage) for stage in self._below}
            turns.waiting.discard(index)
            turns.ticking.add(index)
            return True

    def _stayed_closed(self, waited: int, is_new: bool) -> None:
        self._stalled_below.time += waited
        name, pauses = self._nodes[self._index].name, self._budget.pauses
        pauses[name] = pauses.get(name, 0) + is_new

    def on_tick(self) -> None:
        super().on_tick()
        self._stalled_below.time = 0

    def _has_room(self) -> bool:
        turns, needs = self._turns, self._budget.tick_needs()

        def needs_of(operators: Iterable[int]) -> list[int]:
            return [*itertools.chain(*(needs.get(self._nodes[it].label, ()) for it in operators))]

        ticks = turns.ticks(self._index)
        if not self._below or (not needs_of([self._index]) and (ticks or not self._is_source)):
            return True
        first = self._everyone if self._is_source else {self._index, *self._below, *turns.ticking}
        demand = needs_of(first)
        largest = max(demand, default=0)
        for stage, lead in self._lead_at_rest.items():
            if (ticks_to_come := self._lead_over(stage) - lead) > 0:
                demand += [size * ticks_to_come for size in needs_of([stage])]
        has_been_seen = all(turns.ticks(it) > (it in turns.ticking) for it in self._below)
        if not has_been_seen and ticks < FRAMES_FOR_AN_UNSEEN_STAGE:
            demand += [largest * FRAMES_FOR_AN_UNSEEN_STAGE]
        return self._budget.has_room_for(demand)

    def _lead_over(self, stage: int) -> int:
        return self._turns.ticks(self._index) - self._turns.ticks(stage)

    def _waits_in_vain(self) -> bool:
        """Then it goes ahead, and its requests either fit or fail."""
        turns, in_use = self._turns, self._budget.in_use()
        if not turns.ticking:
            turns.in_use_at_rest = min(turns.in_use_at_rest, in_use)
        stages = {it for it in turns.waiting - {self._index} if not self._nodes[it].is_source}
        # A stage gives memory back, so it goes first, and then the source that is most behind.
        if self._is_source:
            ticks = turns.ticks(self._index)
            is_first = not stages and all(turns.ticks(it) >= ticks for it in turns.waiting)
        else:
            is_first = not stages & self._below
        if is_first and not turns.ticking and in_use <= turns.in_use_at_rest:
            return True
        self._stalled.note(self._progress_of(self._everyone))
        self._stalled_below.note(self._progress_of(self._below))
        if is_first and self._stalled.time >= self._patience:
            turns.in_use_at_rest = in_use if self._is_source else turns.in_use_at_rest
            return True
        # Other branches may go on for ever, and never leave room.
        return self._stalled_below.time >= max(SECOND, 2 * self._patience)

    def _progress_of(self, operators: set[int]) -> int | None:
        """None while a stage is at work. A source in a tick may only be waiting for its sensor."""
        if any(not self._nodes[it].is_source for it in operators & self._turns.ticking):
            return None
        return sum(map(self._turns.ticks, operators))
