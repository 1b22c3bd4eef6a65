"""Decides when a source may have its next frame: only once the stages below can finish it.

A source that took all of a pool would starve its own consumers, which could then never give a frame
back. So a frame is admitted only if there is room for the *demand* of every tick that is forecast.
docs/architecture.md gives the rules, and why they keep the guarantee.
"""

import functools
import itertools
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from holopool._backpressure.demand import (
    MORE_THAN_ANY_POOL,
    Demand,
    GateSizes,
    Needs,
    PoolRoom,
    Room,
)
from holopool._backpressure.forecast import Forecast, Situation, TickCounts
from holopool._config.schemas import aligned
from holopool._supervisor.budget import Budget
from holopool._supervisor.graph import Graph, Queues

# Nanoseconds, within which a scheduler has surely polled again. Each source adds to its round.
_LONGEST_POLL_INTERVAL, _LONGEST_POLL = 50_000_000, 1_000_000
# A first tick may wait for a camera's signal or load a model, and must not hold up other sources.
LONGEST_FIRST_TICK = 1_000_000_000
_SLACK = 16  # a guaranteed budget has at least one part in so many to spare
# How much room there is beside a source's frame: for a tick of no stage, of any one, or of all.
_NO_ROOM, _ROOM_FOR_ONE, _ROOM_FOR_ALL = range(3)


@dataclass
class _PacedSource:
    below: set[int]  # its stages
    poll_interval: int  # at the longest
    admitted_for: int | None = None  # its count of ticks when its latest frame was admitted
    admitted_at: int = 0
    waiting_since: int | None = None  # set while it is in line for a turn
    asked_at: int = 0
    most_idle_room_seen: int = _NO_ROOM  # the most room that it has ever had at rest
    # Its counts of ticks and of messages taken, when it last went ahead to take a message.
    counts_at_last_message: tuple[int, int] | None = None

    def is_waiting(self, time: int) -> bool:
        return self.waiting_since is not None and time - self.asked_at < self.poll_interval


def _time_to_send(counts: TickCounts) -> float:
    """How long after its admission a source is waited for."""
    if not counts.ticking:
        return _LONGEST_POLL_INTERVAL
    return math.inf if counts.ticks else LONGEST_FIRST_TICK


class Look(Situation):
    """A situation, and what follows from it for every source alike.

    Working that out takes time in proportion to the graph. So the sources that are polled in one
    round of the scheduler share a look, for as long as no operator ticks and none is admitted.
    """

    def __init__(self, admission: "Admission", queues: Queues, activity: int) -> None:
        super().__init__(queues, admission.sources, admission.stages)
        self._admission, self.activity = admission, activity
        self.seen_by: set[int] = set()
        # Only a "no" is remembered, since the room may shrink at any time.
        self.lacks_room_for_all = self.lacks_room_in_flight = False
        self.lacks_room_ahead: set[int] = set()  # for so many frames

    @functools.cached_property
    def admitted(self) -> dict[int, int]:
        """By source, 1 if it has a frame that was admitted and is not yet sent."""
        sources = self._admission.sources
        return {it: int(sources[it].admitted_for == self.counts[it].ticks) for it in sources}

    @functools.cached_property
    def in_flight(self) -> Forecast:
        return self.forecast(self.admitted)

    @functools.cached_property
    def known_needs(self) -> Needs:
        return self._admission.demand.known_needs(self._admission.room)

    @functools.cached_property
    def needs(self) -> Needs:
        awake = self._admission.reach - self._admission.dormant
        guesses = self._admission.demand.guesses(self.known_needs, self, awake)
        return {**self.known_needs, **guesses}

    @functools.cached_property
    def has_an_unknown_source(self) -> bool:
        """Then there is no room for a frame from every source, and no forecast need say so."""
        return any(MORE_THAN_ANY_POOL in self.needs[it] for it in set(self.sources) - self.ended)

    def ticks_for_more_frames(self, frames: int) -> dict[int, int]:
        """The ticks to come, if every source sends so many frames and every join is completed."""
        return self.ticks_to_complete_joins(
            {each: frames * (each not in self.ended) for each in self.sources}
        )


class Admission:
    """For one room, in one run. Hold `lock` from `look` until the answer has been acted on."""

    def __init__(
        self, graph: Graph, queues: Queues, order: list[int], room: Room, asked: Sequence[GateSizes]
    ) -> None:
        self.lock = threading.Lock()
        self.longest_period = queues.longest_period
        self._graph, self._queues = graph, queues
        self.room, self.demand = room, Demand(graph.nodes, asked)
        below = graph.downstream_of(*self.demand.declared)
        self.stages = [index for index in order if index in below]
        poll_interval = _LONGEST_POLL_INTERVAL + _LONGEST_POLL * (len(asked) - 1)
        self.sources = {
            index: _PacedSource(graph.downstream_of(index), poll_interval)
            for index, _ in asked
            if index not in below or (self.demand.knows_no_sizes and graph.nodes[index].is_source)
        }
        self._misjudged: set[int] = set()  # stages that looked ready to tick, and did not
        # Under a budget, stages that let their first message lie, and those below them.
        self.dormant: set[int] = set()
        self._first_ticks_seen_at: dict[int, int] = {}
        self.reach = {*self.sources, *self.stages}
        self._reach_in_order = sorted(self.reach)
        self._look: Look | None = None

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

    def activity(self) -> int:
        return self._queues.traffic.activity(self._reach_in_order)

    def look(self, index: int) -> Look:
        """An operator that asks again gets a new look, since memory also changes between ticks."""
        look, activity = self._look, self.activity()
        if look is None or look.activity != activity or index in look.seen_by:
            look = self._look = Look(self, self._queues, activity)
        look.seen_by.add(index)
        return look

    def paces(self, index: int) -> bool:
        return index in self.sources

    def needs_nothing(self, index: int, look: Look) -> bool:
        return self.paces(index) and (
            self.sources[index].admitted_for == look.counts[index].ticks or index in look.ended
        )

    def may_take_a_message(self, index: int, look: Look) -> bool:
        """A source may have optional inputs. The tick for a message there was forecast already."""
        if not look.has_messages_for(index):
            return False
        source, counts = self.sources[index], look.counts[index]
        ticks, taken = source.counts_at_last_message or (counts.ticks, 0)
        if counts.ticks > ticks and sum(counts.taken) == taken:
            return False  # it leaves its messages unread
        source.counts_at_last_message = counts.ticks, sum(counts.taken)
        source.waiting_since = None
        return True

    def only_passes_frames_on(self, index: int, look: Look) -> bool:
        """Whether it has ticked, made no buffer, and sent no more messages than it has taken."""
        counts = look.counts[index]
        has_inputs = bool(self._queues.inputs[index])
        is_a_relay = has_inputs and counts.ticks > 0 and sum(counts.sent) <= sum(counts.taken)
        return is_a_relay and not look.known_needs[index]

    def would_poll_in_vain(self, index: int, time: int) -> bool:
        """An operator with a set number of ticks must not spend them on a pause of its sender's."""
        return (
            bool(self._queues.inputs[index])
            and self._queues.most_ticks[index] < math.inf
            and any(index in it.below and it.is_waiting(time) for it in self.sources.values())
        )

    def has_room_for_all(self, look: Look) -> bool:
        """Whether every source can have one more frame, and every join what it still lacks."""
        if look.lacks_room_for_all or look.has_an_unknown_source:
            return False
        look.lacks_room_for_all = not self._has_room_for(look.ticks_for_more_frames(1), look)
        return not look.lacks_room_for_all

    def _has_room_for_one_frame(self, index: int, look: Look) -> bool:
        if look.lacks_room_in_flight:
            return False
        if self._has_room_for(look.forecast(look.admitted | {index: 1}).ticks, look):
            return True
        look.lacks_room_in_flight = not self._has_room_for(look.in_flight.ticks, look)
        return False

    def _has_room_for(self, ticks: Mapping[int, int], look: Look) -> bool:
        return self.room.has_room_for(self.demand.of_ticks(look.needs, ticks, look.admitted))

    def _allows(self, index: int, look: Look, time: int, stalled_for: int) -> bool:
        """Applies the rules of docs/architecture.md, in their order."""
        source = self.sources[index]
        source.asked_at = time
        if self.has_room_for_all(look):
            source.most_idle_room_seen = _ROOM_FOR_ALL
            return True

        own = {index, *source.below}
        for ahead, lacking in look.in_flight.waiting:
            if ahead & own and any(own.isdisjoint(dict(port.senders)) for port in lacking):
                source.waiting_since = None  # a join has this source's frames, and needs another's
                return False
        if source.waiting_since is None:
            source.waiting_since = time
        runnable = self._expected_to_tick(look, stalled_for)
        if self._another_came_first(source, runnable, time):
            return False
        if self._has_room_for_one_frame(index, look):
            source.most_idle_room_seen = _ROOM_FOR_ALL
            return True
        if self._is_negligible(index, look):
            return True
        if not look.counts[index].ticks:
            runnable = runnable - self._stuck_in_a_first_tick(look, time)
        about_to_send = any(
            look.admitted[each] and time - other.admitted_at < _time_to_send(look.counts[each])
            for each, other in self.sources.items()
        )
        if runnable or about_to_send:
            return False
        if look.has_messages():
            return True
        room = self._room_at_rest(index, look)
        if not self.demand.knows_no_sizes or all(look.counts[each].ticks for each in own):
            source.most_idle_room_seen = max(source.most_idle_room_seen, room)
        elif look.counts[index].ticks:  # what is known so far is the size of its own frame
            source.most_idle_room_seen = max(source.most_idle_room_seen, min(room, _ROOM_FOR_ONE))
        # With less room than before, something such as a worker thread still has a frame.
        return room >= source.most_idle_room_seen

    def _expected_to_tick(self, look: Look, stalled_for: int) -> set[int]:
        """Another of its conditions may keep a stage from ticking, as a recorder that is off."""
        unseen = {
            it for it in look.runnable if not look.counts[it].ticks and not look.counts[it].ticking
        }
        if stalled_for <= _LONGEST_POLL_INTERVAL:
            return look.runnable - (unseen & self.dormant)
        if self.demand.knows_no_sizes:
            self.dormant |= unseen | self._graph.downstream_of(*unseen)
        return look.runnable - (unseen & self.dormant) - self._misjudged

    def _is_negligible(self, index: int, look: Look) -> bool:
        """Whether its frame, and all else that is known, fits in the slack of a guaranteed budget.

        Then it need not wait for another branch's first frame, which may be loading a model.
        """
        own = {index, *self.sources[index].below}
        if not isinstance(self.room, Budget) or any(
            MORE_THAN_ANY_POOL in look.needs[it] for it in own
        ):
            return False
        ticks = look.forecast(look.admitted | {index: 1}).ticks
        demand = self.demand.of_ticks(look.known_needs, ticks, look.admitted)
        return self.room.in_use() + sum(demand) <= self.room.cap.limit // _SLACK

    def _stuck_in_a_first_tick(self, look: Look, time: int) -> set[int]:
        stages = (
            it for it in look.runnable if look.counts[it].ticking and not look.counts[it].ticks
        )
        since = self._first_ticks_seen_at.setdefault
        return {it for it in stages if time - since(it, time) >= LONGEST_FIRST_TICK}

    def note_long_first_ticks(self, stages: set[int], since: int) -> None:
        self._first_ticks_seen_at |= dict.fromkeys(stages, since)

    def may_admit(self, index: int, look: Look, time: int, stalled: int, patience: float) -> bool:
        """Whether a source may have its next frame. Times are in nanoseconds."""
        if self._allows(index, look, time, stalled):
            return True
        return stalled >= patience and self._breaks_the_stall(index, look, time)

    def has_room_ahead(self, frames: int, look: Look) -> bool:
        """Whether there is twice the room that so many more frames from every source would need."""
        if frames in look.lacks_room_ahead or look.has_an_unknown_source:
            return False
        ticks, needs = look.ticks_for_more_frames(frames), look.needs
        demand = sum(aligned(size) * ticks.get(it, frames) for it in needs for size in needs[it])
        if not self.room.has_room_for([min(2 * demand, MORE_THAN_ANY_POOL)]):
            look.lacks_room_ahead.add(frames)
        return frames not in look.lacks_room_ahead

    def _breaks_the_stall(self, index: int, look: Look, time: int) -> bool:
        """Break a stall: admit one source, and lower the room that it will wait for next time."""
        waiting = {each for each, source in self.sources.items() if source.is_waiting(time)}
        if waiting and index not in waiting:
            return False
        if waiting & self.sources[index].below:
            return False  # that one may have frames to pass on, and so goes first
        self._misjudged |= look.runnable
        self.sources[index].most_idle_room_seen = self._room_at_rest(index, look)
        return True

    def _room_at_rest(self, index: int, look: Look) -> int:
        needs = look.known_needs
        stages = [needs[stage] for stage in self.sources[index].below]
        if self.room.has_room_for([*itertools.chain(needs[index], *stages)]):
            return _ROOM_FOR_ALL
        one = [*needs[index], *max(stages, key=sum, default=())]
        return _ROOM_FOR_ONE if self.room.has_room_for(one) else _NO_ROOM

    def reach_of(self, index: int) -> set[int]:
        return {index, *self._graph.downstream_of(index)}

    def give_up_turn(self, index: int) -> None:
        self.sources[index].waiting_since = None

    def admit(self, index: int, ticks: int, time: int) -> None:
        """The frame that follows so many ticks."""
        source = self.sources[index]
        source.admitted_for, source.admitted_at = ticks, time
        source.waiting_since = self._look = None

    def give_credit(self, frames: int, look: Look, time: int) -> None:
        """Lets every source have so many frames, and admits the first of them."""
        for index, source in self.sources.items():
            if index not in look.ended:
                ticks = look.counts[index].ticks
                self._queues.turnstiles.give_credit(index, ticks + frames)
                source.most_idle_room_seen = _ROOM_FOR_ALL
                self.admit(index, ticks, time)

    def _another_came_first(self, source: _PacedSource, runnable: set[int], time: int) -> bool:
        """A source that is only waiting for its own stages to tick does not hold up the others."""
        return any(
            other.is_waiting(time)
            and (other.waiting_since or 0) < (source.waiting_since or 0)
            and not runnable & (other.below - source.below)
            for other in self.sources.values()
        )
