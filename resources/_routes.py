"""The ports of a graph, and what will become of the messages that are on their way through it."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from holopool import _core
from holopool._memory.nodes import Node
from holopool.resources._component import component_address
from holopool.resources._graph import is_queue

from holoscan import conditions as stock
from holoscan.core import IOSpec


@dataclass(frozen=True)
class Input:
    number: int  # among its operator's
    senders: list[tuple[int, int]]  # an operator's place, and the place of its output
    needs: int  # messages, before its operator can tick
    lossy: bool  # messages that were sent may never come


class Figures(NamedTuple):
    """From native/holoscan/traffic.h."""

    ticks: int
    ticking: bool
    sends_early: bool
    taken: list[int]
    sent: list[int]
    most_sent: list[int]


class Routes:
    """Operators go by their places in `nodes`. `order` is empty if the graph has a cycle."""

    def __init__(self, fragment: Any, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        operators = fragment.graph.get_nodes()
        inputs = [_queues(operator.spec.inputs) for operator in operators]
        outputs = [_queues(operator.spec.outputs) for operator in operators]
        self.traffic = _core.Traffic(
            *(
                [[_address(port, fragment) for port in ports] for ports in side]
                for side in (inputs, outputs)
            )
        )
        known_outputs = {
            f"{node.name}.{port.name}": ((place, number), _waits_for_room(port))
            for place, node in enumerate(nodes)
            for number, port in enumerate(outputs[place])
        }
        senders_of = fragment.graph.get_port_connectivity_maps()[0]
        self.needs_in_all = [_messages_needed_in_all(operator) for operator in operators]
        self.most_ticks = [_most_ticks(operator) for operator in operators]
        periodic = (each for op in operators for each in _conditions(op, stock.PeriodicCondition))
        self.longest_period = max((each.recess_period_ns() for each in periodic), default=0)
        self.inputs: list[list[Input]] = [[] for _ in nodes]
        for place, operator in enumerate(operators):
            for number, port in enumerate(inputs[place]):
                names = senders_of.get(f"{operator.name}.{port.name}", [])
                found = [known_outputs[name] for name in names if name in known_outputs]
                lossy = not all(waits for _, waits in found) or not all(
                    nodes[sender].wrapper for (sender, _), _ in found
                )
                senders = [sender for sender, _ in found]
                needs = _messages_needed(operator, port)
                self.inputs[place].append(Input(number, senders, needs, lossy))
        try:
            edges = {place: node.next for place, node in enumerate(nodes)}
            self.order = [*TopologicalSorter(edges).static_order()][::-1]
        except CycleError:
            self.order = []

    def downstream_of(self, places: Collection[int]) -> set[int]:
        reached: set[int] = set()
        for place in self.order:
            if place in places or place in reached:
                reached.update(self.nodes[place].next)
        return reached


class Forecast(NamedTuple):
    ticks: dict[int, int]
    # For each join that will be left with a whole batch: who sent those, and the ports it lacks.
    waiting: list[tuple[set[int], list[Input]]]
    ended: set[int]


class Situation:
    """One moment of the stages that lie downstream of some sources."""

    def __init__(self, routes: Routes, sources: Collection[int], stages: Sequence[int]) -> None:
        self.figures = [Figures(*each) for each in routes.traffic.figures()]
        self._routes, self._stages = routes, stages
        fed_by = {*sources, *stages}
        # What comes from elsewhere is not ours to pace, so it is taken to be there.
        self._ports = {
            stage: [
                (port, self._pending(stage, port))
                for port in routes.inputs[stage]
                if any(sender in fed_by for sender, _ in port.senders)
            ]
            for stage in stages
        }
        self._sources = sources

    def progress(self, among: Collection[int]) -> int | None:
        """A figure that changes as those operators move frames. None while they are at it."""
        count = 0
        for place in among:
            figures, ports = self.figures[place], self._ports.get(place, [])
            is_source = place in self._sources
            if figures.ticking and (is_source or any(pending for _, pending in ports)):
                return None
            count += figures.ticks if is_source else sum(figures.taken[p.number] for p, _ in ports)
        return count

    def _pending(self, stage: int, port: Input) -> int:
        """Messages that were sent to a port, until the tick that takes them is over."""
        figures, traffic = self.figures[stage], self._routes.traffic
        if port.lossy or any(self.figures[sender].sends_early for sender, _ in port.senders):
            queued = traffic.queued(stage, port.number)
            has_begun = figures.ticking or traffic.figures()[stage][:2] != figures[:2]
            return queued + has_begun
        sent = sum(self.figures[sender].sent[output] for sender, output in port.senders)
        return max(0, sent - figures.taken[port.number])

    def has_messages(self) -> bool:
        return any(pending for ports in self._ports.values() for _, pending in ports)

    def has_ended(self, place: int) -> bool:
        return self.figures[place].ticks >= self._routes.most_ticks[place]

    def runnable(self) -> set[int]:
        """The stages that have their messages, and room to send."""
        full = {
            sender
            for stage, ports in self._ports.items()
            for port, pending in ports
            for sender, _ in port.senders
            if pending >= self._routes.traffic.capacity(stage, port.number) and not port.lossy
        }
        return {
            stage
            for stage, ports in self._ports.items()
            if sum(pending for _, pending in ports) >= self._routes.needs_in_all[stage]
            and not self.has_ended(stage)
            and all(pending >= port.needs for port, pending in ports)
            and (stage not in full or self.figures[stage].ticking)
        }

    def forecast(
        self, frames: Mapping[int, int], ended: Collection[int], *, hopeful: bool = False
    ) -> Forecast:
        """The ticks to come if the sources send so many frames. Hopeful: and joins get the rest."""
        result = Forecast(dict(frames), [], set(ended))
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
            if any(count < port.needs and _dry(port, result.ended) for port, count in left):
                result.ended.add(stage)
            elif hopeful:
                ticks = max([ticks, *(math.ceil(count / port.needs) for port, count in needed)])
            else:
                ahead = [port for port, count in left if count >= port.needs and not port.lossy]
                if senders := {sender for port in ahead for sender, _ in port.senders}:
                    result.waiting.append((senders, [port for port, n in left if n < port.needs]))
            result.ticks[stage] = ticks
        return result

    def ticks_with_partners(
        self, frames: Mapping[int, int], ended: Collection[int]
    ) -> dict[int, int]:
        """The ticks to come once every join has had what it lacks."""
        wanted = self.forecast(frames, ended, hopeful=True).ticks
        for stage in reversed(self._stages):
            for port, pending in self._ports[stage]:
                lacking = wanted[stage] * port.needs - pending
                for sender, output in port.senders:
                    if sender in wanted and sender not in ended:
                        figures = self.figures[sender]
                        each = max(1, figures.ticks) / max(1, figures.sent[output])
                        wanted[sender] = max(wanted[sender], math.ceil(lacking * each))
        onward = self.forecast({source: wanted[source] for source in frames}, ended).ticks
        return {place: max(ticks, onward[place]) for place, ticks in wanted.items()}

    def _at_most(self, stage: int, port: Input, messages: int) -> int:
        """A lossy port drops what it has no room for."""
        if not port.lossy:
            return messages
        capacity = self._routes.traffic.capacity(stage, port.number)
        return min(messages, capacity + self.figures[stage].ticking)

    def _yet_to_send(self, port: Input, ticks: Mapping[int, int]) -> int:
        return sum(
            ticks.get(sender, 0) * max(1, self.figures[sender].most_sent[output])
            for sender, output in port.senders
        )


def _dry(port: Input, ended: Collection[int]) -> bool:
    return all(sender in ended for sender, _ in port.senders)


def _queues(ports: Mapping[str, Any]) -> list[Any]:
    return [port for port in ports.values() if is_queue(port)]


def _address(port: Any, fragment: Any) -> int:
    return component_address(port.connector().gxf_cid, fragment)


def _waits_for_room(output: Any) -> bool:
    return any(
        isinstance(each, stock.DownstreamMessageAffordableCondition)
        for _, each in output.conditions
    )


def _conditions(operator: Any, kind: type) -> list[Any]:
    return [each for each in operator.conditions.values() if isinstance(each, kind)]


def _most_ticks(operator: Any) -> float:
    counts = [each.count for each in _conditions(operator, stock.CountCondition)]
    return min((count for count in counts if count >= 0), default=math.inf)


def _multi_port_conditions(operator: Any, mode: str) -> list[Any]:
    found = _conditions(operator, stock.MultiMessageAvailableCondition)
    return [each for each in found if each.sampling_mode.name == mode]


def _messages_needed_in_all(operator: Any) -> int:
    return max((each.min_sum for each in _multi_port_conditions(operator, "SUM_OF_ALL")), default=1)


def _messages_needed(operator: Any, port: IOSpec) -> int:
    if any(type(each).__name__ == "OrConditionCombiner" for each in operator.resources.values()):
        return 0
    needs = [
        (each.receiver, each.min_size)
        for each in (*(each for _, each in port.conditions), *operator.conditions.values())
        if isinstance(each, stock.MessageAvailableCondition)
    ]
    for each in _multi_port_conditions(operator, "PER_RECEIVER"):
        needs += zip(each.receivers, each.min_sizes, strict=False)
    return max((n for queue, n in needs if queue.gxf_cid == port.connector().gxf_cid), default=0)
