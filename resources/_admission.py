"""When a source may have its next frame: only once the stages below can finish it.

docs/architecture.md gives the rules, and why they keep the guarantee.
"""

import itertools
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from holopool import _core
from holopool.resources._routes import Routes, Situation

from holoscan.conditions import CountCondition, PeriodicCondition

_MOMENT = 50_000_000  # nanoseconds
# A stage that has not run yet may need anything. For this many frames it is taken to need as many.
_UNSEEN = 16


@dataclass(eq=False)
class Gate:
    """What a BufferAvailableCondition asks for."""

    pool: object  # the same for the shares of an allocator
    heap: _core.Heap
    kind: _core.Kind
    sizes: Sequence[int]
    admission: "Admission | None" = None
    place: int = 0
    most_ticks: int | None = None


@dataclass
class _Source:
    below: set[int]
    most_ticks: int | None
    admitted_for: int | None = None  # its count of ticks at the time
    admitted_at: int = 0
    waiting_since: int | None = None  # while it is its turn
    asked_at: int = 0


@dataclass
class _Plan:
    """What all the conditions on one kind of one pool's memory declare."""

    gates: list[Gate] = field(default_factory=list)
    periods: list[int] = field(default_factory=list)


def gates_of(operators: Sequence[Any]) -> list[_Plan]:
    plans: dict[object, _Plan] = defaultdict(_Plan)
    periods = []
    for place, operator in enumerate(operators):
        conditions = operator.conditions.values()
        counts = [each.count for each in conditions if isinstance(each, CountCondition)]
        periods += [c.recess_period_ns() for c in conditions if isinstance(c, PeriodicCondition)]
        for condition in conditions:
            if isinstance(gate := getattr(condition, "_gate", None), Gate) and gate.sizes:
                gate.place = place
                gate.most_ticks = min((count for count in counts if count >= 0), default=None)
                plans[id(gate.pool), gate.kind].gates.append(gate)
    for plan in plans.values():
        plan.periods = periods
    return list(plans.values())


class Admission:
    """For one kind of one pool's memory, in one run. Hold `lock` around a check."""

    def __init__(self, routes: Routes, plan: _Plan) -> None:
        self.lock = threading.Lock()
        self.longest_period = max(plan.periods, default=0)
        self._routes, self._gates = routes, plan.gates
        self._heap, self._kind = plan.gates[0].heap, plan.gates[0].kind
        self._declared: dict[int, list[int]] = defaultdict(list)
        for gate in plan.gates:
            self._declared[gate.place] = sorted([*self._declared[gate.place], *gate.sizes])[::-1]
        below = routes.downstream_of(self._declared)
        self._stages = [place for place in routes.order if place in below]
        self._sources = {
            gate.place: _Source(routes.downstream_of({gate.place}), gate.most_ticks)
            for gate in plan.gates
            if gate.place not in below
        }
        self.reach = {*self._sources, *self._stages}
        self._frame = max(max(sizes) for sizes in self._declared.values())

    @classmethod
    def for_each_pool(cls, routes: Routes, plans: Sequence[_Plan]) -> list["Admission"]:
        """There is none in a graph with a cycle, nor above a stage whose ticks cannot be seen."""
        admissions = []
        for admission in (cls(routes, plan) for plan in plans if routes.order):
            if all(routes.nodes[p].wrapper for p in (*admission._sources, *admission._stages)):
                admission._heap.note_tick_needs()
                admissions.append(admission)
                for gate in admission._gates:
                    gate.admission = admission
        return admissions

    def end(self) -> None:
        for gate in self._gates:
            gate.admission = None

    def look(self) -> Situation:
        return Situation(self._routes, self._sources, self._stages)

    def paces(self, place: int) -> bool:
        return place in self._sources

    def needs_nothing(self, place: int, now: Situation) -> bool:
        return self.paces(place) and (self._is_admitted(place, now) or self._has_ended(place, now))

    def allows(self, place: int, now: Situation, time: int) -> bool:
        source = self._sources[place]
        source.asked_at = time
        ended = {each for each in self._sources if self._has_ended(each, now)}
        admitted = {each: int(self._is_admitted(each, now)) for each in self._sources}
        needs = self._needs(now)

        def has_room_for(ticks: Mapping[int, int]) -> bool:
            return self._heap.has_room_for(self._kind, self._demand(needs, ticks, admitted))

        one_each = {each: int(each not in ended) for each in self._sources}
        if has_room_for(now.ticks_with_partners(one_each, ended)):
            return True

        own = {place, *source.below}
        for ahead, lacking in now.forecast(admitted, ended).waiting:
            if ahead & own and any(own.isdisjoint(dict(port.senders)) for port in lacking):
                source.waiting_since = None  # a join has its frames, and lacks another's
                return False
        if source.waiting_since is None:
            source.waiting_since = time
        runnable = now.runnable()
        if self._another_came_first(source, runnable, time):
            return False
        if has_room_for(now.forecast(admitted | {place: 1}, ended).ticks):
            return True
        about_to_send = any(
            admitted[each] and (now.figures[each].ticking or time - other.admitted_at < _MOMENT)
            for each, other in self._sources.items()
        )
        return not runnable and not about_to_send

    def reach_of(self, place: int) -> set[int]:
        return {place, *self._routes.downstream_of({place})}

    def give_up_turn(self, place: int) -> None:
        self._sources[place].waiting_since = None

    def admit(self, place: int, now: Situation, time: int) -> None:
        source = self._sources[place]
        source.admitted_for, source.admitted_at = now.figures[place].ticks, time
        source.waiting_since = None

    def _has_ended(self, place: int, now: Situation) -> bool:
        most = self._sources[place].most_ticks
        return most is not None and now.figures[place].ticks >= most

    def _is_admitted(self, place: int, now: Situation) -> bool:
        return self._sources[place].admitted_for == now.figures[place].ticks

    def _another_came_first(self, source: _Source, runnable: set[int], time: int) -> bool:
        """One that waits for its own stages does not hold up the others."""
        return any(
            other.waiting_since is not None
            and other.waiting_since < (source.waiting_since or 0)
            and time - other.asked_at < _MOMENT
            and not runnable & (other.below - source.below)
            for other in self._sources.values()
        )

    def _needs(self, now: Situation) -> dict[int, list[int]]:
        """Each operator's buffers for one tick, largest first."""
        seen = self._heap.tick_needs(self._kind)
        young = max(now.figures[place].ticks for place in self._sources) < _UNSEEN
        needs = {}
        for place, node in enumerate(self._routes.nodes):
            both = seen.get(node.label, ()), self._declared.get(place, ())
            needs[place] = [max(pair) for pair in itertools.zip_longest(*both, fillvalue=0)]
        for place in self._stages:
            if not now.figures[place].ticks and place not in self._declared:
                needs[place] = [self._frame] * (_UNSEEN if young else 1)
        return needs

    def _demand(
        self, needs: Mapping[int, list[int]], ticks: Mapping[int, int], admitted: Mapping[int, int]
    ) -> list[int]:
        """All that those ticks will ask for. It counts on no free: a stage may keep things."""
        demand = []
        for place, sizes in needs.items():
            count = ticks.get(place, 1)  # the rest of the graph runs as it likes
            if admitted.get(place):
                count -= 1
                declared = itertools.chain(self._declared[place], itertools.repeat(0))
                demand += [size for size, has in zip(sizes, declared, strict=False) if size > has]
            demand += sizes * count
        return demand
