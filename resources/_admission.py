"""When a source may have its next frame: only once the stages below can finish it.

docs/architecture.md gives the rules, and why they keep the guarantee.
"""

import itertools
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from holopool import _core
from holopool._config.schemas import aligned
from holopool.resources._routes import Routes, Situation

_MOMENT = 50_000_000  # nanoseconds
# A stage that has not run yet may need anything. For this many frames it is taken to need as many.
_UNSEEN = 16
_ANYTHING = 2**56  # bytes: the same guess, where not even the size of a frame is known
# For a source's frame, and a tick of no stage below, of any one, or of all.
_NO_ROOM, _ROOM_FOR_ONE, _ROOM_FOR_ALL = range(3)


class Room(Protocol):
    """The memory that frames are admitted to."""

    def has_room_for(self, sizes: Sequence[int]) -> bool: ...

    def tick_needs(self) -> dict[int, list[int]]:
        """By operators' labels."""


@dataclass(frozen=True)
class PoolRoom:
    """One kind of one pool's memory. The shares of an allocator give equal ones."""

    pool: int
    kind: _core.Kind
    heap: _core.Heap = field(compare=False)

    def has_room_for(self, sizes: Sequence[int]) -> bool:
        return self.heap.has_room_for(self.kind, sizes)

    def tick_needs(self) -> dict[int, list[int]]:
        return self.heap.tick_needs(self.kind)


@dataclass(eq=False)
class Gate:
    """What a condition asks for. With no sizes, it leaves them to be found out."""

    room: Room
    sizes: Sequence[int] | None
    admission: "Admission | None" = None
    place: int = 0


@dataclass
class _Source:
    below: set[int]
    admitted_for: int | None = None  # its count of ticks at the time
    admitted_at: int = 0
    waiting_since: int | None = None  # while it is its turn
    asked_at: int = 0
    room_known: int = _NO_ROOM  # the most that it has had

    def is_waiting(self, time: int) -> bool:
        return self.waiting_since is not None and time - self.asked_at < _MOMENT


def gates_of(operators: Sequence[Any]) -> list[list[Gate]]:
    """A list for each room."""
    gates: dict[object, list[Gate]] = defaultdict(list)
    for place, operator in enumerate(operators):
        for condition in operator.conditions.values():
            if isinstance(gate := getattr(condition, "_gate", None), Gate) and gate.sizes != []:
                gate.place = place
                gates[gate.room].append(gate)
    return list(gates.values())


class Admission:
    """For one room, in one run. Hold `lock` around a check."""

    def __init__(self, routes: Routes, gates: Sequence[Gate]) -> None:
        self.lock = threading.Lock()
        self.longest_period = routes.longest_period
        self._routes, self._gates = routes, gates
        self._room, self._knows_no_sizes = gates[0].room, gates[0].sizes is None
        self._declared: dict[int, list[int]] = defaultdict(list)
        for gate in gates:
            sizes = [*self._declared[gate.place], *(gate.sizes or ())]
            self._declared[gate.place] = sorted(sizes, reverse=True)
        below = routes.downstream_of(self._declared)
        self._stages = [place for place in routes.order if place in below]
        self._sources = {
            gate.place: _Source(routes.downstream_of({gate.place}))
            for gate in gates
            if gate.place not in below
        }
        self.credit: dict[int, int] = {}  # frames that a source may have without asking
        self._misjudged: set[int] = set()  # stages that have looked ready, and not run
        self.reach = {*self._sources, *self._stages}
        self._reach_in_order = sorted(self.reach)
        self._frame = max(max(sizes, default=0) for sizes in self._declared.values())

    @classmethod
    def for_each_pool(cls, routes: Routes, pools: Sequence[list[Gate]]) -> list["Admission"]:
        """There is none in a graph with a cycle, nor above a stage whose ticks cannot be seen."""
        admissions = []
        for admission in (cls(routes, gates) for gates in pools if routes.order):
            if all(routes.nodes[p].wrapper for p in admission.reach):
                if isinstance(admission._room, PoolRoom):
                    admission._room.heap.note_tick_needs()
                admissions.append(admission)
                for gate in admission._gates:
                    gate.admission = admission
        return admissions

    def end(self) -> None:
        for gate in self._gates:
            gate.admission = None

    def activity(self) -> int:
        return self._routes.traffic.activity(self._reach_in_order)

    def look(self) -> Situation:
        return Situation(self._routes, self._sources, self._stages)

    def paces(self, place: int) -> bool:
        return place in self._sources

    def needs_nothing(self, place: int, now: Situation) -> bool:
        return self.paces(place) and (self._is_admitted(place, now) or now.has_ended(place))

    def _allows(self, place: int, now: Situation, time: int, stalled_for: int) -> bool:
        source = self._sources[place]
        source.asked_at = time
        ended = {each for each in self._sources if now.has_ended(each)}
        admitted = {each: int(self._is_admitted(each, now)) for each in self._sources}
        needs = self._needs(now)

        def has_room_for(ticks: Mapping[int, int]) -> bool:
            return self._room.has_room_for(self._demand(needs, ticks, admitted))

        one_each = {each: int(each not in ended) for each in self._sources}
        if has_room_for(now.ticks_with_partners(one_each, ended)):
            source.room_known = _ROOM_FOR_ALL
            return True

        own = {place, *source.below}
        for ahead, lacking in now.forecast(admitted, ended).waiting:
            if ahead & own and any(own.isdisjoint(dict(port.senders)) for port in lacking):
                source.waiting_since = None  # a join has its frames, and lacks another's
                return False
        if source.waiting_since is None:
            source.waiting_since = time
        runnable = now.runnable() - (self._misjudged if stalled_for > _MOMENT else set())
        if self._another_came_first(source, runnable, time):
            return False
        if has_room_for(now.forecast(admitted | {place: 1}, ended).ticks):
            source.room_known = _ROOM_FOR_ALL
            return True
        about_to_send = any(
            admitted[each] and (now.figures[each].ticking or time - other.admitted_at < _MOMENT)
            for each, other in self._sources.items()
        )
        if runnable or about_to_send:
            return False
        if now.has_messages():
            return True
        room = self._room_at_rest(place, now)
        if not self._knows_no_sizes or all(now.figures[each].ticks for each in own):
            source.room_known = max(source.room_known, room)
        return room >= source.room_known  # or else something, such as a thread, has yet to let go

    def lets_go(self, place: int, now: Situation, time: int, stalled: int, patience: float) -> bool:
        """Whether a source may have its next frame. Times are in nanoseconds."""
        if self._allows(place, now, time, stalled):
            return True
        return stalled >= patience and self._overrules(place, now, time)

    def has_room_ahead(self, frames: int, now: Situation) -> bool:
        """For so many more frames from every source and all that they lead to, twice over."""
        ended = {each for each in self._sources if now.has_ended(each)}
        wanted = {each: frames * (each not in ended) for each in self._sources}
        ticks, needs = now.ticks_with_partners(wanted, ended), self._needs(now)
        demand = sum(aligned(size) * ticks.get(it, frames) for it in needs for size in needs[it])
        return self._room.has_room_for([min(2 * demand, _ANYTHING)])

    def _overrules(self, place: int, now: Situation, time: int) -> bool:
        """Nothing has moved for long, so one source goes ahead. It will not wait so long again."""
        waiting = {each for each, source in self._sources.items() if source.is_waiting(time)}
        if waiting and place not in waiting:
            return False
        self._misjudged |= now.runnable()
        self._sources[place].room_known = self._room_at_rest(place, now)
        return True

    def _room_at_rest(self, place: int, now: Situation) -> int:
        needs = self._needs(now, guessing=False)
        stages = [needs[stage] for stage in self._sources[place].below]
        if self._room.has_room_for([*itertools.chain(needs[place], *stages)]):
            return _ROOM_FOR_ALL
        one = [*needs[place], *max(stages, key=sum, default=())]
        return _ROOM_FOR_ONE if self._room.has_room_for(one) else _NO_ROOM

    def reach_of(self, place: int) -> set[int]:
        return {place, *self._routes.downstream_of({place})}

    def give_up_turn(self, place: int) -> None:
        self._sources[place].waiting_since = None

    def admit(self, place: int, now: Situation, time: int) -> None:
        source = self._sources[place]
        source.admitted_for, source.admitted_at = now.figures[place].ticks, time
        source.waiting_since = None

    def _is_admitted(self, place: int, now: Situation) -> bool:
        return self._sources[place].admitted_for == now.figures[place].ticks

    def _another_came_first(self, source: _Source, runnable: set[int], time: int) -> bool:
        """One that waits for its own stages does not hold up the others."""
        return any(
            other.is_waiting(time)
            and (other.waiting_since or 0) < (source.waiting_since or 0)
            and not runnable & (other.below - source.below)
            for other in self._sources.values()
        )

    def _needs(self, now: Situation, guessing: bool = True) -> dict[int, list[int]]:
        """Each operator's buffers for one tick, largest first."""
        seen = self._room.tick_needs()
        young = max(now.figures[place].ticks for place in self._sources) < _UNSEEN
        needs = {}
        for place, node in enumerate(self._routes.nodes):
            both = seen.get(node.label, ()), self._declared.get(place, ())
            needs[place] = [max(pair) for pair in itertools.zip_longest(*both, fillvalue=0)]
        guess = [self._frame] * (_UNSEEN if young else 1)
        if self._knows_no_sizes:
            guess = [_ANYTHING if young else max(itertools.chain([0], *needs.values()))]
        for place in self.reach if guessing else ():
            if not now.figures[place].ticks and not self._declared.get(place):
                needs[place] = guess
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
