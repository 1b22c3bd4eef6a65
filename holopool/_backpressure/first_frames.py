"""Lets each source's first frame go alone, at a cost that does not depend on the size of the graph.

Under a budget, an operator that has not ticked may need anything. So `Admission` lets a new source
go only when nothing else can move. But it forecasts the whole graph to find that out, which for
hundreds of sources costs more than their frames. Here we look only at the stages of the latest
frame, since all else was at rest before it. At the first doubt, `Admission` takes over for good.
"""

from holopool._backpressure.admission import LONGEST_FIRST_TICK, Admission
from holopool._backpressure.forecast import TickCounts, unread_messages
from holopool._supervisor.graph import Queues

# Nanoseconds. Within the first, a scheduler has surely run an operator that is ready, and within
# the second it has polled every source once.
_PATIENCE, _FIRST_ROUND = 50_000_000, 1_000_000


class FirstFrames:
    """For one run. Hold the admission's lock to use it."""

    def __init__(self, admission: Admission, queues: Queues) -> None:
        self._admission, self._queues = admission, queues
        self._turnstiles = queues.turnstiles
        self._new_sources = set(admission.sources)
        self._latest: int | None = None  # the source that was admitted last
        self._began_at: int | None = None
        self._moved_at, self._activity = 0, -1
        # Neither a source's messages nor a lossy port's can be told from the counts.
        ports = (port for stage in admission.stages for port in queues.inputs[stage])
        has_inputs = any(queues.inputs[source] for source in admission.sources)
        self._is_over = has_inputs or any(port.lossy for port in ports)

    def allows(self, source: int, now: int) -> bool | None:
        """None if the admission must decide."""
        if self._is_over:
            return None
        self._began_at = now if self._began_at is None else self._began_at
        if (activity := self._queues.traffic.activity()) != self._activity:
            self._activity, self._moved_at = activity, now
        answer = self._decide(source, now)
        if answer is None:
            self._is_over = True
            self._turnstiles.hold(now, now, None)
        return answer

    def _decide(self, source: int, now: int) -> bool | None:
        standstill = now - self._moved_at
        if (latest := self._latest) is not None:
            stages = self._admission.sources[latest].below
            counts = self._counts_around(latest, stages)
            ticking = {each for each in (latest, *stages) if counts[each].ticking}
            if ticking and standstill >= (LONGEST_FIRST_TICK if self._new_sources else _PATIENCE):
                self._admission.note_long_first_ticks(ticking, self._moved_at)
                return None
            if any(each.sends_early for each in counts.values()):
                return None
            # Another of its conditions may keep a source from ticking for any length of time.
            is_about_to_tick = not counts[latest].ticks and standstill < _PATIENCE
            if ticking or is_about_to_tick:
                return self._hold(now, self._activity)
            if any(self._has_its_messages(stage, counts) for stage in stages):
                return self._hold(now, self._activity) if standstill < _PATIENCE else None
        if source in self._new_sources:
            return None if self._would_queue_behind_another(source) else self._admit(source, now)
        patience = _PATIENCE if self._turnstiles.is_a_first_frame_waiting() else _FIRST_ROUND
        return self._hold(now, None) if self._new_sources and standstill < patience else None

    def _admit(self, source: int, now: int) -> bool:
        self._new_sources.remove(source)
        self._latest, self._moved_at = source, now
        self._admission.admit(source, 0, now)
        self._turnstiles.give_credit(source, 1)
        self._hold(now, self._activity)
        return True

    def _hold(self, now: int, activity: int | None) -> bool:
        self._turnstiles.hold(self._began_at or 0, now + _PATIENCE // 4, activity)
        return False

    def _counts_around(self, source: int, stages: set[int]) -> dict[int, TickCounts]:
        ports = (port for stage in stages for port in self._queues.inputs[stage])
        wanted = [*{source, *stages, *(sender for port in ports for sender, _ in port.senders)}]
        found = self._queues.traffic.counts(wanted)
        return dict(zip(wanted, map(TickCounts._make, found), strict=True))

    def _has_its_messages(self, stage: int, counts: dict[int, TickCounts]) -> bool:
        """An input that no paced operator feeds is taken to have them, as in a forecast."""
        reach = self._admission.reach
        pending = [
            (port.needs, unread_messages(stage, port, counts))
            for port in self._queues.inputs[stage]
            if any(sender in reach for sender, _ in port.senders)
        ]
        has_enough = sum(count for _, count in pending) >= self._queues.needs_in_all[stage]
        return has_enough and all(count >= needs for needs, count in pending)

    def _would_queue_behind_another(self, source: int) -> bool:
        """Then a join may need some other source's frame first."""
        stages = self._admission.sources[source].below
        counts, own = self._counts_around(source, stages), {source, *stages}
        return any(
            unread_messages(stage, port, counts)
            for stage in stages
            for port in self._queues.inputs[stage]
            if any(sender in own for sender, _ in port.senders)
        )
