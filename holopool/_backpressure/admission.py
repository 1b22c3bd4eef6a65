"""Decides when a source may have its next frame: only once the stages below can finish it.

A source that took all of a pool would starve its own consumers, which could then never give a frame
back. So a frame is admitted only if there is room for the *demand* of every tick that is forecast.
docs/architecture.md gives the rules, and why they keep the guarantee.
"""

import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Protocol

from holopool import _core
from holopool._backpressure.forecast import Situation
from holopool._config.schemas import aligned
from holopool._supervisor.graph import Graph, Queues

_LONGEST_POLL_INTERVAL = 50_000_000  # nanoseconds, within which a scheduler has surely polled again
# A stage that has not run yet may need anything. During the sources' first 16 frames we assume that
# it needs 16 frames, or where not even the size of a frame is known, more than any pool has.
_FRAMES_FOR_AN_UNSEEN_STAGE = 16
_ANYTHING = 2**56
# How much room there is beside a source's frame: for a tick of no stage, of any one, or of all.
_NO_ROOM, _ROOM_FOR_ONE, _ROOM_FOR_ALL = range(3)

# An operator that has a gate, and the sizes that the gate declares, if it knows them.
GateSizes = tuple[int, Sequence[int] | None]


class Room(Protocol):
    """The memory that frames are admitted to."""

    def has_room_for(self, sizes: Sequence[int]) -> bool: ...

    def tick_needs(self) -> dict[int, list[int]]:
        """By label, the buffers that each operator has had in one tick."""


@dataclass(frozen=True)
class PoolRoom:
    """One kind of one pool's memory. The shares of an allocator give equal rooms."""

    pool: int
    kind: _core.Kind
    heap: _core.Heap = field(compare=False)

    def has_room_for(self, sizes: Sequence[int]) -> bool:
        return self.heap.has_room_for(self.kind, sizes)

    def tick_needs(self) -> dict[int, list[int]]:
        return self.heap.tick_needs(self.kind)


@dataclass
class _PacedSource:
    below: set[int]  # its stages
    admitted_for: int | None = None  # its count of ticks when its latest frame was admitted
    admitted_at: int = 0
    waiting_since: int | None = None  # set while it is in line for a turn
    asked_at: int = 0
    most_idle_room_seen: int = _NO_ROOM  # the most room that it has ever had at rest
    # Its counts of ticks and of messages taken, when it last went ahead to take a message.
    counts_at_last_message: tuple[int, int] | None = None

    def is_waiting(self, time: int) -> bool:
        return self.waiting_since is not None and time - self.asked_at < _LONGEST_POLL_INTERVAL


class Admission:
    """For one room, in one run. Hold `lock` from `look` until the answer has been acted on."""

    def __init__(
        self, graph: Graph, queues: Queues, order: list[int], room: Room, asked: Sequence[GateSizes]
    ) -> None:
        self.lock = threading.Lock()
        self.longest_period = queues.longest_period
        self._nodes, self._queues, self._order = graph.nodes, queues, order
        self._room, self._knows_no_sizes = room, asked[0][1] is None
        self._declared: dict[int, list[int]] = defaultdict(list)
        for index, sizes in asked:
            self._declared[index] = sorted([*self._declared[index], *(sizes or ())], reverse=True)
        below = self._downstream_of(self._declared)
        self._stages = [index for index in order if index in below]
        self._sources = {
            index: _PacedSource(self._downstream_of({index}))
            for index, _ in asked
            if index not in below or (self._knows_no_sizes and self._nodes[index].is_source)
        }
        self.credit: dict[int, int] = {}  # frames that a source may have without asking
        self._misjudged: set[int] = set()  # stages that looked ready to tick, and did not
        self.reach = {*self._sources, *self._stages}
        self._reach_in_order = sorted(self.reach)
        self._frame = max(max(sizes, default=0) for sizes in self._declared.values())

    @classmethod
    def if_possible(
        cls, graph: Graph, room: Room, asked: Sequence[GateSizes]
    ) -> "Admission | None":
        """No forecast can be made in a graph with a cycle, or above a stage that we cannot see."""
        if not asked or graph.queues is None:
            return None
        edges = {index: node.next for index, node in enumerate(graph.nodes)}
        try:
            order = [*TopologicalSorter(edges).static_order()][::-1]
        except CycleError:
            return None
        admission = cls(graph, graph.queues, order, room, asked)
        if not all(graph.nodes[index].has_counted_queues for index in admission.reach):
            return None
        if isinstance(room, PoolRoom):
            room.heap.note_tick_needs()
        return admission

    def _downstream_of(self, operators: Collection[int]) -> set[int]:
        reached: set[int] = set()
        for index in self._order:
            if index in operators or index in reached:
                reached.update(self._nodes[index].next)
        return reached

    def activity(self) -> int:
        return self._queues.traffic.activity(self._reach_in_order)

    def look(self) -> Situation:
        return Situation(self._queues, self._sources, self._stages)

    def paces(self, index: int) -> bool:
        return index in self._sources

    def needs_nothing(self, index: int, situation: Situation) -> bool:
        return self.paces(index) and (
            self._is_admitted(index, situation) or situation.has_ended(index)
        )

    def may_take_a_message(self, index: int, situation: Situation) -> bool:
        """A source may have optional inputs. The tick for a message there was forecast already."""
        if not situation.has_messages_for(index):
            return False
        source, counts = self._sources[index], situation.counts[index]
        ticks, taken = source.counts_at_last_message or (counts.ticks, 0)
        if counts.ticks > ticks and sum(counts.taken) == taken:
            return False  # it leaves its messages unread
        source.counts_at_last_message = counts.ticks, sum(counts.taken)
        source.waiting_since = None
        return True

    def only_passes_frames_on(self, index: int, situation: Situation) -> bool:
        """Whether it has ticked, made no buffer, and sent no more messages than it has taken."""
        counts = situation.counts[index]
        has_inputs = bool(self._queues.inputs[index])
        is_a_relay = has_inputs and counts.ticks > 0 and sum(counts.sent) <= sum(counts.taken)
        return is_a_relay and not self._room.tick_needs().get(self._nodes[index].label)

    def would_poll_in_vain(self, index: int, time: int) -> bool:
        """An operator with a set number of ticks must not spend them on a pause of its sender's."""
        return self._queues.most_ticks[index] < math.inf and any(
            index in other.below and other.is_waiting(time) for other in self._sources.values()
        )

    def _allows(self, index: int, situation: Situation, time: int, stalled_for: int) -> bool:
        """Applies the rules of docs/architecture.md, in their order."""
        source = self._sources[index]
        source.asked_at = time
        ended = {each for each in self._sources if situation.has_ended(each)}
        admitted = {each: int(self._is_admitted(each, situation)) for each in self._sources}
        needs = self._needs(situation)

        def has_room_for(ticks: Mapping[int, int]) -> bool:
            return self._room.has_room_for(self._demand(needs, ticks, admitted))

        one_each = {each: int(each not in ended) for each in self._sources}
        if has_room_for(situation.ticks_to_complete_joins(one_each, ended)):
            source.most_idle_room_seen = _ROOM_FOR_ALL
            return True

        own = {index, *source.below}
        for ahead, lacking in situation.forecast(admitted, ended).waiting:
            if ahead & own and any(own.isdisjoint(dict(port.senders)) for port in lacking):
                source.waiting_since = None  # a join has this source's frames, and needs another's
                return False
        if source.waiting_since is None:
            source.waiting_since = time
        runnable = situation.runnable() - (
            self._misjudged if stalled_for > _LONGEST_POLL_INTERVAL else set()
        )
        if self._another_came_first(source, runnable, time):
            return False
        if has_room_for(situation.forecast(admitted | {index: 1}, ended).ticks):
            source.most_idle_room_seen = _ROOM_FOR_ALL
            return True
        about_to_send = any(
            admitted[each]
            and (
                situation.counts[each].ticking or time - other.admitted_at < _LONGEST_POLL_INTERVAL
            )
            for each, other in self._sources.items()
        )
        if runnable or about_to_send:
            return False
        if situation.has_messages():
            return True
        room = self._room_at_rest(index, situation)
        if not self._knows_no_sizes or all(situation.counts[each].ticks for each in own):
            source.most_idle_room_seen = max(source.most_idle_room_seen, room)
        elif situation.counts[index].ticks:  # what is known so far is the size of its own frame
            source.most_idle_room_seen = max(source.most_idle_room_seen, min(room, _ROOM_FOR_ONE))
        # With less room than before, something such as a worker thread still has a frame.
        return room >= source.most_idle_room_seen

    def may_admit(
        self, index: int, situation: Situation, time: int, stalled: int, patience: float
    ) -> bool:
        """Whether a source may have its next frame. Times are in nanoseconds."""
        if self._allows(index, situation, time, stalled):
            return True
        return stalled >= patience and self._breaks_the_stall(index, situation, time)

    def has_room_ahead(self, frames: int, situation: Situation) -> bool:
        """Whether there is twice the room that so many more frames from every source would need."""
        ended = {each for each in self._sources if situation.has_ended(each)}
        wanted = {each: frames * (each not in ended) for each in self._sources}
        ticks, needs = situation.ticks_to_complete_joins(wanted, ended), self._needs(situation)
        demand = sum(aligned(size) * ticks.get(it, frames) for it in needs for size in needs[it])
        return self._room.has_room_for([min(2 * demand, _ANYTHING)])

    def _breaks_the_stall(self, index: int, situation: Situation, time: int) -> bool:
        """Break a stall: admit one source, and lower the room that it will wait for next time."""
        waiting = {each for each, source in self._sources.items() if source.is_waiting(time)}
        if waiting and index not in waiting:
            return False
        if waiting & self._sources[index].below:
            return False  # that one may have frames to pass on, and so goes first
        self._misjudged |= situation.runnable()
        self._sources[index].most_idle_room_seen = self._room_at_rest(index, situation)
        return True

    def _room_at_rest(self, index: int, situation: Situation) -> int:
        needs = self._needs(situation, guessing=False)
        stages = [needs[stage] for stage in self._sources[index].below]
        if self._room.has_room_for([*itertools.chain(needs[index], *stages)]):
            return _ROOM_FOR_ALL
        one = [*needs[index], *max(stages, key=sum, default=())]
        return _ROOM_FOR_ONE if self._room.has_room_for(one) else _NO_ROOM

    def reach_of(self, index: int) -> set[int]:
        return {index, *self._downstream_of({index})}

    def give_up_turn(self, index: int) -> None:
        self._sources[index].waiting_since = None

    def admit(self, index: int, situation: Situation, time: int) -> None:
        source = self._sources[index]
        source.admitted_for, source.admitted_at = situation.counts[index].ticks, time
        source.waiting_since = None

    def _is_admitted(self, index: int, situation: Situation) -> bool:
        return self._sources[index].admitted_for == situation.counts[index].ticks

    def _another_came_first(self, source: _PacedSource, runnable: set[int], time: int) -> bool:
        """A source that is only waiting for its own stages to tick does not hold up the others."""
        return any(
            other.is_waiting(time)
            and (other.waiting_since or 0) < (source.waiting_since or 0)
            and not runnable & (other.below - source.below)
            for other in self._sources.values()
        )

    def _needs(self, situation: Situation, guessing: bool = True) -> dict[int, list[int]]:
        """Each operator's buffers for one tick, largest first."""
        seen = self._room.tick_needs()
        young = max(map(situation.frames_of, self._sources)) < _FRAMES_FOR_AN_UNSEEN_STAGE
        needs = {}
        for index, node in enumerate(self._nodes):
            both = seen.get(node.label, ()), self._declared.get(index, ())
            needs[index] = [max(pair) for pair in itertools.zip_longest(*both, fillvalue=0)]
        guess = [self._frame] * (_FRAMES_FOR_AN_UNSEEN_STAGE if young else 1)
        if self._knows_no_sizes:
            guess = [_ANYTHING if young else max(itertools.chain([0], *needs.values()))]
        for index in self.reach if guessing else ():
            if not situation.counts[index].ticks and not self._declared.get(index):
                needs[index] = guess
        return needs

    def _demand(
        self, needs: Mapping[int, list[int]], ticks: Mapping[int, int], admitted: Mapping[int, int]
    ) -> list[int]:
        """Every buffer that those ticks will ask for. No free is assumed: a stage may keep them."""
        demand = []
        for index, sizes in needs.items():
            count = ticks.get(index, 1)  # an operator that we do not pace may tick at any time
            if admitted.get(index):  # its declared buffers are set aside already
                count -= 1
                declared = itertools.chain(self._declared[index], itertools.repeat(0))
                demand += [size for size, has in zip(sizes, declared, strict=False) if size > has]
            demand += sizes * count
        return demand
