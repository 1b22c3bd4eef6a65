"""Forecasts what will become of the messages that are on their way through a graph.

A *source* is an operator that we pace, and a *stage* is one downstream of a source. A *join* is a
stage that needs messages on several inputs. A source whose inputs are all optional is a stage too.
Operators are referred to by their index in the graph.
"""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from holopool._supervisor.graph import InputQueue, Queues


class TickCounts(NamedTuple):
    """Of one operator, so far. native/holoscan/traffic.h counts these."""

    ticks: int
    ticking: bool
    sends_early: bool  # inside its tick, so that `sent` misses its messages
    taken: list[int]  # by input
    sent: list[int]  # by output
    most_sent: list[int]  # in one tick


class Forecast(NamedTuple):
    ticks: dict[int, int]  # by operator, the ticks to come
    # For each join that will be left waiting: the operators whose messages it has enough of, and
    # the inputs that it lacks.
    waiting: list[tuple[set[int], list[InputQueue]]]
    ended: set[int]  # the operators that will never tick again


class Situation:
    """The state of some sources and their stages at one moment. `stages` are in flow order."""

    def __init__(self, queues: Queues, sources: Collection[int], stages: Sequence[int]) -> None:
        self.counts = list(map(TickCounts._make, queues.traffic.counts(range(len(queues.inputs)))))
        self._queues, self._stages = queues, stages
        fed_by = {*sources, *stages}
        # An input that no paced operator feeds is left out, as if its messages were always there.
        self._ports = {
            stage: [
                (port, self._pending(stage, port))
                for port in queues.inputs[stage]
                if any(sender in fed_by for sender, _ in port.senders)
            ]
            for stage in stages
        }
        self.sources = sources
        self.ended = {each for each in sources if self.has_ended(each)}
        self._reach = fed_by

    @functools.cached_property
    def progress_of_all(self) -> int | None:
        return self.progress(self._reach)

    def progress(self, among: Collection[int]) -> int | None:
        """A number that changes when those operators move a frame. None while one is doing so."""
        count = 0
        for index in among:
            counts, ports = self.counts[index], self._ports.get(index, [])
            if counts.ticking and (index not in self._ports or self.has_messages_for(index)):
                return None
            count += self.frames_of(index) if index in self.sources else 0
            count += sum(counts.taken[port.number] for port, _ in ports)
        return count

    def frames_of(self, source: int) -> int:
        """A source with inputs may only be polling them, so its empty ticks do not count."""
        counts = self.counts[source]
        return min(counts.ticks, sum(counts.sent)) if source in self._ports else counts.ticks

    def _pending(self, stage: int, port: InputQueue) -> int:
        """Messages that were sent to a port, until the tick that takes them is over."""
        counts, traffic = self.counts[stage], self._queues.traffic
        if port.lossy or any(self.counts[sender].sends_early for sender, _ in port.senders):
            queued = traffic.queued(stage, port.number)
            has_begun = counts.ticking or traffic.activity([stage]) != 2 * counts.ticks
            return queued + has_begun
        return unread_messages(stage, port, self.counts)

    def has_messages(self) -> bool:
        return any(pending for ports in self._ports.values() for _, pending in ports)

    def has_messages_for(self, index: int) -> bool:
        return any(pending for _, pending in self._ports.get(index, ()))

    def has_ended(self, index: int) -> bool:
        return self.counts[index].ticks >= self._queues.most_ticks[index]

    @functools.cached_property
    def runnable(self) -> set[int]:
        """The stages that have their messages, and room to send."""
        full = {
            sender
            for stage, ports in self._ports.items()
            for port, pending in ports
            for sender, _ in port.senders
            if pending >= self._queues.traffic.capacity(stage, port.number) and not port.lossy
        }
        return {
            stage
            for stage, ports in self._ports.items()
            if sum(pending for _, pending in ports) >= self._queues.needs_in_all[stage]
            and not self.has_ended(stage)
            and all(pending >= port.needs for port, pending in ports)
            and (stage not in full or self.counts[stage].ticking)
        }

    def forecast(
        self, frames: Mapping[int, int], *, assume_joins_complete: bool = False
    ) -> Forecast:
        """The ticks to come, if each source sends that number of frames.

        With `assume_joins_complete`, ticks are counted as if every missing input arrives.
        """
        result = Forecast(dict(frames), [], set(self.ended))
        for stage in self._stages:
            arrivals = [
                (port, self._at_most(stage, port, pending + self._yet_to_send(port, result.ticks)))
                for port, pending in self._ports[stage]
            ]
            needed = [(port, count) for port, count in arrivals if port.needs]
            ticks = min(
                (count // port.needs for port, count in needed),
                default=sum(count for _, count in arrivals),
            )
            left = [(port, count - ticks * port.needs) for port, count in needed]
            if any(count < port.needs and _has_run_dry(port, result.ended) for port, count in left):
                result.ended.add(stage)
            elif assume_joins_complete:
                ticks = max([ticks, *(math.ceil(count / port.needs) for port, count in needed)])
            else:
                ahead = [port for port, count in left if count >= port.needs and not port.lossy]
                if senders := {sender for port in ahead for sender, _ in port.senders}:
                    result.waiting.append((senders, [port for port, n in left if n < port.needs]))
            result.ticks[stage] = ticks + frames.get(stage, 0)
        return result

    def ticks_to_complete_joins(self, frames: Mapping[int, int]) -> dict[int, int]:
        """As `forecast`, with the extra frames that sources must send to complete every join."""
        wanted = self.forecast(frames, assume_joins_complete=True).ticks
        for stage in reversed(self._stages):
            for port, pending in self._ports[stage]:
                lacking = wanted[stage] * port.needs - pending
                for sender, output in port.senders:
                    if sender in wanted and sender not in self.ended:
                        counts = self.counts[sender]
                        each = max(1, counts.ticks) / max(1, counts.sent[output])
                        wanted[sender] = max(wanted[sender], math.ceil(lacking * each))
        onward = self.forecast({source: wanted[source] for source in frames}).ticks
        return {index: max(ticks, onward[index]) for index, ticks in wanted.items()}

    def _at_most(self, stage: int, port: InputQueue, messages: int) -> int:
        """A lossy port drops what it has no room for."""
        if not port.lossy:
            return messages
        capacity = self._queues.traffic.capacity(stage, port.number)
        return min(messages, capacity + self.counts[stage].ticking)

    def _yet_to_send(self, port: InputQueue, ticks: Mapping[int, int]) -> int:
        return sum(
            ticks.get(sender, 0) * max(1, self.counts[sender].most_sent[output])
            for sender, output in port.senders
        )


def unread_messages(
    stage: int, port: InputQueue, counts: Sequence[TickCounts] | Mapping[int, TickCounts]
) -> int:
    """What the port's senders have sent and the stage has not taken. `counts` is by operator."""
    sent = sum(counts[sender].sent[output] for sender, output in port.senders)
    return max(0, sent - counts[stage].taken[port.number])


def _has_run_dry(port: InputQueue, ended: Collection[int]) -> bool:
    return all(sender in ended for sender, _ in port.senders)
